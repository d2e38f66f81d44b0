// Prints a group's lag as `kafka-consumer-groups --describe` does: KAFKA_BROKERS=localhost:9092 node lag.ts <group>
import { Admin, Kafka, Partition } from "@effect-sarama/core"
import { Console, Effect } from "effect"

const columns = [
  "GROUP",
  "TOPIC",
  "PARTITION",
  "CURRENT-OFFSET",
  "LOG-END-OFFSET",
  "LAG",
  "CONSUMER-ID",
  "HOST",
  "CLIENT-ID"
]

const table = ({ groupId, members, offsets }: Admin.GroupDescription): string => {
  const owners = new Map(members.flatMap((member) => member.assignment.map((of) => [Partition.label(of), member])))
  const rows = offsets.map((at) => {
    const owner = owners.get(Partition.label(at))
    return [
      groupId,
      at.topic,
      at.partition,
      at.committed,
      at.end,
      at.lag,
      owner?.memberId,
      owner?.host,
      owner?.clientId
    ]
  })
  // Other programs choose these names, and must not get to control the terminal.
  const cells = [columns, ...rows].map((row) => row.map((cell) => String(cell ?? "-").replace(/\p{Cc}/gu, "?")))
  const widths = columns.map((_, column) => cells.reduce((width, row) => Math.max(width, row[column]!.length), 0))
  return cells
    .map((row) =>
      row
        .map((cell, column) => cell.padEnd(widths[column]!))
        .join("  ")
        .trimEnd()
    )
    .join("\n")
}

const [groupId, ...rest] = process.argv.slice(2)

const program = Effect.gen(function* () {
  if (groupId === undefined || rest.length > 0) return yield* Effect.fail({ message: "Usage: lag.ts <group>" })
  const group = yield* Effect.flatMap(Admin.make, (admin) => admin.describeGroup(groupId)).pipe(
    Effect.scoped,
    Effect.provide(Kafka.layerConfig())
  )
  if (group.state === "Dead") return yield* Effect.fail({ message: `There is no group ${groupId}.` })
  return yield* Console.log(table(group))
})

process.exitCode = await Effect.runPromise(
  Effect.matchEffect(program, {
    onSuccess: () => Effect.succeed(0),
    onFailure: ({ message }) => Effect.as(Console.error(message), 1)
  })
)
