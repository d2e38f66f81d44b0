import * as Data from "effect/Data"

/** A local server or one of its tools could not be run. */
export class ServerError extends Data.TaggedError("ServerError")<{ readonly message: string }> {}
