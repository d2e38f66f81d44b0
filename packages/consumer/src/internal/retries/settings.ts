/** The options of `RetryTopics`, and the names that follow from them. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import type * as Duration from "effect/Duration"

/** One source topic, and where its messages go when they fail. */
export interface Route {
  readonly source: string
  readonly retries: ReadonlyArray<string>
  readonly deadLetters: string
}

export interface Settings {
  readonly groupId: string
  readonly delaysMs: ReadonlyArray<number>
  readonly routes: ReadonlyArray<Route>
}

const yearMs = 365 * 24 * 3_600_000

/** What the names of a route's retry topics begin with. */
export const prefixOf = (source: string, groupId: string): string => `${source}.${groupId}.retry-`

export const settingsOf = (options: {
  readonly groupId: string
  readonly topics: ReadonlyArray<string> | string
  readonly delays: ReadonlyArray<Duration.Input>
}): Settings => {
  const groupId = Check.id("groupId", options.groupId)
  if (!/^[\w.-]+$/.test(groupId)) {
    throw Check.expected("groupId", `letters, digits, ".", "_" or "-", since retry topics are named after it`, groupId)
  }
  const delaysMs = Check.list("delays", options.delays).map((it, n) => Check.millis(`delays[${n}]`, it, 0, yearMs))
  if (delaysMs.length === 0) throw Check.invalid("delays", "must hold at least one delay")
  const sources = Check.topics("topics", options.topics)
  const routes = sources.map((source): Route => {
    const retries = delaysMs.map((_, index) => `${prefixOf(source, groupId)}${index + 1}`)
    const deadLetters = `${source}.DLT`
    if (retries.at(-1)!.length > 249) {
      throw Check.invalid("topics", `would need the retry topic ${retries.at(-1)}, which is longer than 249 characters`)
    }
    const own = [...retries, deadLetters].find((name) => sources.includes(name))
    if (own !== undefined) throw Check.invalid("topics", `must not name ${own}, to which failures of ${source} go`)
    return { source, retries, deadLetters }
  })
  return { groupId, delaysMs, routes }
}
