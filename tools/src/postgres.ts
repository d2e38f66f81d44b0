import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { chownSync } from "node:fs"
import { join } from "node:path"
import { findPostgres } from "../setup/paths.ts"
import { freePort, host } from "./ports.ts"
import { runCommand, startServer, temporaryFolder } from "./processes.ts"
import { ServerError } from "./ServerError.ts"

/** A running PostgreSQL server on loopback, which asks for no password. */
export interface Postgres {
  readonly url: string
  readonly host: string
  readonly port: number
  readonly user: string
  readonly database: string
}

const idOfNobody = (flag: string) =>
  Effect.map(runCommand({ name: "id", program: "id", args: [flag, "nobody"] }), Number)

// PostgreSQL refuses to run as root.
const handToNobody = Effect.fnUntraced(function* (folder: string) {
  const owner = { uid: yield* idOfNobody("-u"), gid: yield* idOfNobody("-g"), cwd: folder }
  chownSync(folder, owner.uid, owner.gid)
  return owner
})

/** Starts an empty PostgreSQL server; closing the scope stops it and removes its data. */
export const startPostgres: Effect.Effect<Postgres, ServerError, Scope.Scope> = Effect.gen(function* () {
  const programs = findPostgres()
  if (programs === undefined) {
    return yield* new ServerError({ message: "The PostgreSQL server is not installed. Run `npm run setup`." })
  }
  const folder = yield* temporaryFolder("postgres")
  const as = process.getuid?.() === 0 ? yield* handToNobody(folder) : undefined
  const data = join(folder, "data")
  const user = "postgres"
  const database = "postgres"
  yield* runCommand({
    name: "initdb",
    program: join(programs, "initdb"),
    args: ["-D", data, "-U", user, "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"],
    as
  })
  const port = yield* freePort
  yield* startServer({
    name: "PostgreSQL",
    program: join(programs, "postgres"),
    args: ["-D", data, "-h", host, "-p", String(port), "-c", "unix_socket_directories=", "-c", "fsync=off"],
    as,
    logFile: join(folder, "server.log"),
    readyText: "ready to accept connections",
    // Unlike SIGKILL, this also ends the server's children and frees its shared memory.
    killSignal: "SIGQUIT"
  })
  return { url: `postgres://${user}@${host}:${port}/${database}`, host, port, user, database }
})
