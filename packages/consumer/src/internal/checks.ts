import * as Check from "@effect-sarama/core/Check"

export const checkFunction = (field: string, value: unknown): void => {
  if (typeof value !== "function") throw Check.expected(field, "a function that returns an Effect", value)
}
