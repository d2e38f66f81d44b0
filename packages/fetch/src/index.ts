export * as DirectFetch from "./DirectFetch.ts"
