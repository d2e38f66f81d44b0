// A total and its offset share a file, and `setup` seeks there. Nothing fences a file, so this is for a lone member.
import { Handler, type Session } from "@effect-sarama/consumer"
import type { Partition } from "@effect-sarama/core"
import * as NodeFileSystem from "@effect/platform-node/NodeFileSystem"
import { Console, Effect, FileSystem, Schema, Stream } from "effect"
import { join } from "node:path"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

const Saved = Schema.fromJsonString(Schema.Struct({ next: Schema.Int, total: Schema.Int }))

const sumIn = (fs: FileSystem.FileSystem, folder: string) => {
  const fileOf = ({ topic, partition }: Partition.TopicPartition) => join(folder, `${topic}-${partition}.json`)
  const setup = Effect.fnUntraced(function* (session: Session.Session) {
    const of = session.claims[0]!
    const saved = (yield* fs.exists(fileOf(of)))
      ? yield* Schema.decodeEffect(Saved)(yield* fs.readFileString(fileOf(of)))
      : undefined
    yield* session.seek(of, saved?.next ?? "earliest")
    return { total: saved?.total ?? 0 }
  })
  return Handler.perPartition({
    setup,
    consumeClaim: (session, claim, state) =>
      Stream.runForEach(
        claim.batches,
        Effect.fnUntraced(function* (messages) {
          const last = messages.at(-1)!
          for (const { value } of messages) state.total += Number(String(value))
          // A rename replaces the file whole, so a killed process leaves the old state or the new one.
          const draft = `${fileOf(claim)}.new`
          yield* fs.writeFileString(draft, JSON.stringify({ next: last.offset + 1, total: state.total }))
          yield* fs.rename(draft, fileOf(claim))
          yield* session.markMessage(last)
          yield* Console.log(`${state.total} after offset ${last.offset}`)
        })
      )
  })
}

run(
  Effect.gen(function* () {
    const fs = yield* FileSystem.FileSystem
    const sum = sumIn(fs, yield* fs.makeTempDirectoryScoped())
    const topic = yield* temporaryTopic(unique("readings"))
    // Each run is a new group, so only the file knows where the first one stopped.
    for (const value of ["10", "5"]) {
      yield* fill(topic, [{ value }, { value }])
      yield* consumeToEnd(topic, sum)
    }
  }).pipe(Effect.provide(NodeFileSystem.layer))
)
