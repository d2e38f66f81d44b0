import * as Effect from "effect/Effect"
import { randomInt } from "node:crypto"
import { createServer } from "node:net"

/** The only address that local servers listen on. */
export const host = "127.0.0.1"

/** Whether a server could listen on this loopback port now. */
export const isFree = (port: number): Effect.Effect<boolean> =>
  Effect.callback((resume) => {
    const server = createServer()
    server.once("error", () => resume(Effect.succeed(false)))
    server.listen(port, host, () => server.close(() => resume(Effect.succeed(true))))
  })

const handedOut = new Set<number>()

/** A free loopback port that this process has not been given before. */
export const freePort: Effect.Effect<number> = Effect.gen(function* () {
  while (true) {
    // Below the ephemeral range, so that no outgoing connection takes it while its server starts or restarts.
    const port = randomInt(20_000, 32_768)
    if (handedOut.has(port)) continue
    handedOut.add(port)
    if (yield* isFree(port)) return port
  }
})
