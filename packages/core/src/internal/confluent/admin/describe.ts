/**
 * Describes groups from a child process. The addon dereferences a null pointer on any description that holds an error,
 * such as a missing ACL or a dropped connection, and no earlier request can rule those out.
 */
import * as Effect from "effect/Effect"
import { spawn } from "node:child_process"
import * as KafkaError from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import { addonPath, type Failure, type RawGroupDetails } from "../native/binding.ts"
import type { Driver } from "../native/client.ts"
import { Code, fromFailure } from "../native/errors.ts"
import { complete } from "../native/properties.ts"
import { tokenArguments } from "../native/tokens.ts"
import { timeout } from "./adminClient.ts"

type Reply = { readonly group: RawGroupDetails } | { readonly failure: Failure }

// Text, so that it survives bundling. The addon sets `error` just before it would crash, which is when the setter runs.
const program = `
const { AdminClient } = require(process.argv[1])
const fail = ({ code, message }) => {
  process.send({ failure: { code, message } })
  process.kill(process.pid, "SIGKILL")
}
process.on("uncaughtException", fail).on("message", ({ groupId, properties, token }) => {
  const admin = new AdminClient(properties)
  admin.connect()
  if (token) admin.setOAuthBearerToken(...token)
  admin.describeGroups([groupId], { timeout: ${timeout} }, (failure, answer) =>
    failure ? fail(failure) : process.send({ group: answer.groups[0] }, () => admin.disconnect()))
})
Object.defineProperty(Object.prototype, "error", { set: (error) => error && fail(error) })`

const errorOf = (failure: Failure, groupId: string): KafkaError.KafkaError => {
  const action = `describe group ${groupId}`
  if (failure.code === Code.invalidArgument) {
    return KafkaError.make({ _tag: "Unsupported", message: `Could not ${action}: ${failure.message}` })
  }
  const needsTopics = failure.code === Code.topicAuthorizationFailed
  return fromFailure(needsTopics ? { ...failure, message: "it takes Describe on each topic it reads" } : failure, {
    action
  })
}

const cannotStart = (cause: unknown): KafkaError.KafkaError =>
  KafkaError.make({ _tag: "Unsupported", message: "describeGroup needs to start Node as a child process." }, cause)

/** Starts the process. It takes one call at a time, and none after a failure. */
export const open = ({ login, settings }: Driver): Port.Client<(groupId: string) => Port.Io<RawGroupDetails>> =>
  Effect.gen(function* () {
    // In a single executable, `execPath` is the application itself.
    if (process.getBuiltinModule("node:sea")?.isSea()) return yield* cannotStart(undefined)
    let resume: ((reply: Effect.Effect<Reply, KafkaError.KafkaError>) => void) | undefined
    const start = () =>
      spawn(process.execPath, ["-e", program, addonPath()], {
        env: { ...process.env, NODE_OPTIONS: "" },
        stdio: ["ignore", "ignore", "ignore", "ipc"]
      })
        .on("message", (reply: Reply) => resume?.(Effect.succeed(reply)))
        .on("error", (cause) => resume?.(Effect.fail(cannotStart(cause))))
        .on("close", ended)
    const ended = (): void =>
      resume?.(Effect.succeed({ failure: { code: Code.transport, message: "the child process that asks has ended" } }))
    const child = yield* Effect.acquireRelease(Effect.try({ try: start, catch: cannotStart }), (started) =>
      Effect.sync(() => started.kill("SIGKILL"))
    )

    return Effect.fnUntraced(function* (groupId) {
      const lease = login.token && (yield* login.token)
      const reply = yield* Effect.callback<Reply, KafkaError.KafkaError>((done) => {
        resume = done
        const token = lease && tokenArguments(lease)
        child.send({ groupId, properties: complete(settings, {}), token }, (error) => error && ended())
      })
      return "group" in reply ? reply.group : yield* errorOf(reply.failure, groupId)
    })
  })
