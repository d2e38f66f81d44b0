import * as Effect from "effect/Effect"
import { randomInt } from "node:crypto"
import { createSocket } from "node:dgram"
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

// The UDP port of the same number is a lock that other processes see, and that ends with this one.
const reserve = (port: number): Effect.Effect<boolean> =>
  Effect.callback((resume) => {
    const socket = createSocket("udp4").unref()
    socket.once("error", () => socket.close(() => resume(Effect.succeed(false))))
    socket.bind(port, host, () => resume(Effect.succeed(true)))
  })

/** A free loopback port that no running process has been given before, so it stays free while its server is down. */
export const freePort: Effect.Effect<number> = Effect.gen(function* () {
  while (true) {
    // Below the ephemeral range, so that no outgoing connection takes it while its server starts or restarts.
    const port = randomInt(20_000, 32_768)
    if ((yield* reserve(port)) && (yield* isFree(port))) return port
  }
})
