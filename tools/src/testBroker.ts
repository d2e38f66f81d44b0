import { inject } from "vitest"

declare module "vitest" {
  interface ProvidedContext {
    brokers?: Array<string>
  }
}

const provided = inject("brokers")
if (provided === undefined) throw new Error("Only a test file named *.broker.test.ts has the shared broker.")

/** The address of the broker that all `*.broker.test.ts` files share, as a list of host:port. */
export const brokers: ReadonlyArray<string> = provided
