import * as Context from "effect/Context"

/** The id of the group whose handler is running. */
export const CurrentGroup: Context.Reference<string | undefined> = Context.Reference<string | undefined>(
  "@effect-sarama/consumer/CurrentGroup",
  { defaultValue: () => undefined }
)
