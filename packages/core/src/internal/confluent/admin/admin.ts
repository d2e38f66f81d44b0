import * as Effect from "effect/Effect"
import type * as Port from "../../../Port.ts"
import type { Answer, Done } from "../native/binding.ts"
import { allOrNothing, type Driver } from "../native/client.ts"
import { Code } from "../native/errors.ts"
import { persist } from "../native/time.ts"
import * as AdminClient from "./adminClient.ts"
import * as Groups from "./groups.ts"
import { isUnknownTopic, type LookUps, make as makeLookUps, moving } from "./lookUps.ts"

/** The port's admin, and the look-ups that a Reader needs. */
export type Admin = Port.Admin & LookUps

const { timeout } = AdminClient
const changeTimeout = 15_000

// The binding lists topics by name alone.
const internalTopics: ReadonlySet<string> = new Set([
  "__consumer_offsets",
  "__transaction_state",
  "__share_group_state"
])

/** Connects an admin client. */
export const make = (driver: Driver): Port.Client<Admin> =>
  Effect.gen(function* () {
    const client = yield* AdminClient.open(driver)
    const { handle, request, each } = client
    const lookUps = makeLookUps(client)

    const partitionCount = (topic: string): Port.Io<number> =>
      Effect.map(lookUps.describeTopic(topic), ({ partitions }) => partitions.length)

    /** The controller answers a change before the brokers have heard of it. */
    const untilServed = (topic: string, count: number): Port.Io<void> => {
      const partitions = Array.from({ length: count }, (_, partition) => ({ topic, partition }))
      const served = lookUps.listOffsets(partitions, "latest", "read_uncommitted")
      return Effect.asVoid(persist(served, changeTimeout, (error) => error.isRetryable || isUnknownTopic(error)))
    }

    const untilGone = (topic: string): Port.Io<void> =>
      persist(
        partitionCount(topic).pipe(
          Effect.andThen(Effect.fail(moving(`Topic ${topic} is still being deleted.`))),
          Effect.catchIf(isUnknownTopic, () => Effect.void)
        ),
        changeTimeout,
        (error) => error.isRetryable
      )

    const listTopics = request({ action: "list topics" }, (done: Done<Answer<"getMetadata">>) =>
      handle.getMetadata({ allTopics: true, timeout }, done)
    ).pipe(Effect.map(({ topics }) => topics.map(({ name }) => name).filter((name) => !internalTopics.has(name))))

    const listing = { action: "list groups" }

    return {
      partitionCount,
      ...lookUps,
      ...(yield* Groups.make(driver)),
      listTopics,
      createTopic: ({ name, partitions, replicationFactor = -1, config = {} }) =>
        request(
          { action: `create topic ${name}` },
          (done) =>
            handle.createTopic(
              { topic: name, num_partitions: partitions, replication_factor: replicationFactor, config },
              changeTimeout,
              done
            ),
          changeTimeout
        ).pipe(
          Effect.as(true),
          Effect.catchIf(
            ({ reason }) => reason._tag === "Unknown" && reason.code === Code.topicAlreadyExists,
            () => Effect.as(lookUps.requireTopics([name]), false)
          ),
          // Under ZooKeeper, a topic that is still being deleted counts as existing.
          (create) => persist(create, changeTimeout, isUnknownTopic),
          Effect.tap((created) => untilServed(name, created ? partitions : 1))
        ),
      deleteTopic: (topic) =>
        request(
          { action: `delete topic ${topic}`, topic },
          (done) => handle.deleteTopic(topic, changeTimeout, done),
          changeTimeout
        ).pipe(Effect.andThen(untilGone(topic))),
      growTopic: (topic, partitions) =>
        request(
          { action: `add partitions to topic ${topic}`, topic },
          (done) => handle.createPartitions(topic, partitions, changeTimeout, done),
          changeTimeout
        ).pipe(Effect.andThen(untilServed(topic, partitions))),
      deleteRecords: (before) =>
        Effect.andThen(
          lookUps.requireLeaders(before),
          request(
            { action: "delete records" },
            (done: Done<Answer<"deleteRecords">>) =>
              handle.deleteRecords(before, { timeout: changeTimeout, operationTimeout: changeTimeout }, done),
            changeTimeout
          ).pipe(Effect.flatMap((results) => each(results, "delete records of")))
        ).pipe(Effect.asVoid),
      listGroups: request(listing, (done: Done<Answer<"listGroups">>) => handle.listGroups({ timeout }, done)).pipe(
        Effect.flatMap(({ groups, errors: [error] }) =>
          error === undefined ? Effect.succeed(groups.map(Groups.summary)) : Effect.fail(client.explain(error, listing))
        )
      )
    } satisfies Admin
  }).pipe(allOrNothing)
