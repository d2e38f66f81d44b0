import { Kafka } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { brokers, lacks } from "@effect-sarama/tools/testBroker"
import { Admin } from "@platformatic/kafka"
import { Effect } from "effect"
import type { Target } from "./harness.ts"

/** The shared broker, through the Confluent client. That client cannot remove a member, so another one does. */
export const broker = {
  layer: Kafka.layer({ brokers }),
  lacks,
  evict: (groupId, memberId) =>
    Effect.acquireUseRelease(
      Effect.sync(() => new Admin({ clientId: "evictor", bootstrapBrokers: [...brokers] })),
      (admin) => Effect.promise(() => admin.removeMembersFromConsumerGroup({ groupId, members: [{ memberId }] })),
      (admin) => Effect.promise(() => admin.close())
    )
} satisfies Target & { readonly lacks: typeof lacks }

/** The same broker, read by the fast reader. */
export const directFetch = { ...broker, layer: DirectFetch.layer({ brokers }) } satisfies Target
