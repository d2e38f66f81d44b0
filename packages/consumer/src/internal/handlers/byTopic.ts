/** Definitions that hand each topic's sessions to another. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as Effect from "effect/Effect"
import { type Build, buildOf, type Definition, type Opaque } from "./definition.ts"

const noHandler = (topic: string) =>
  Check.invalid("handler", `has no entry for the topic ${topic}. Add one, or leave the topic out of the subscription`)

const find = <E, R>(definition: Definition<E, R> | undefined, topic: string): Definition<E, R> | undefined =>
  definition?.forTopic ? definition.forTopic(topic) : definition

/** The definition for a topic. One that a pattern has found may have none, and then its session fails. */
export const definitionFor = (definition: Definition, topic: string): Definition =>
  find(definition, topic) ?? {
    initialOffset: "fail",
    setup: () => Effect.fail(noHandler(topic)),
    consumeClaim: () => Effect.never
  }

export const routed = <E, R>(definitions: ReadonlyMap<string, Definition<E, R>>): Definition<E, R> => {
  const forTopic = (topic: string) => find(definitions.get(topic), topic)
  return {
    forTopic,
    checkMember: Effect.fnUntraced(function* (member) {
      const named = member.topics instanceof RegExp ? [] : member.topics
      const unhandled = named.find((topic) => forTopic(topic) === undefined)
      if (unhandled !== undefined) return yield* noHandler(unhandled)
      for (const [definition, topics] of Map.groupBy(definitions.keys(), (topic) => definitions.get(topic)!)) {
        const own = member.topics instanceof RegExp ? member.topics : named.filter((topic) => topics.includes(topic))
        yield* definition.checkMember?.({ ...member, topics: own }) ?? Effect.void
      }
    }),
    consumeClaim: () => Effect.never
  }
}

export const byTopic = <E, R>(handlers: Readonly<Record<string, Opaque<E, R>>>): Build<E, R> =>
  Effect.gen(function* () {
    const builds = yield* Check.run(() => {
      const entries = typeof handlers === "object" && handlers !== null ? Object.entries(handlers) : []
      if (entries.length === 0) throw Check.expected("handlers", "an object with a handler for each topic", handlers)
      const all = new Map(entries.map(([key, it]) => [Check.topic("handlers", key), buildOf(it, `handlers.${key}`)]))
      if (all.size < entries.length) throw Check.invalid("handlers", "names a topic twice")
      return all
    })
    // A handler that serves several topics is built once, so that they share its concurrency or its producer.
    const built = new Map<Build<E, R>, Definition<E, R>>()
    const definitions = new Map<string, Definition<E, R>>()
    for (const [topic, build] of builds) {
      const definition = built.get(build) ?? (yield* build)
      if (definition.oneSession) {
        const rule = "comes from Handler.make, whose one session spans all topics. Use Handler.perPartition"
        return yield* Check.invalid(`handlers.${topic}`, rule)
      }
      built.set(build, definition)
      definitions.set(topic, definition)
    }
    return routed(definitions)
  })
