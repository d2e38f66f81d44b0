import { ConsumerGroup, TopicReader, TopicTable } from "@effect-sarama/consumer"
import { Admin, Codec, type Connection, Kafka, type KafkaError, Producer, Topic } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { expect, it } from "@effect/vitest"
import { Deferred, Effect, Layer, Logger, Redacted, References, type Scope, Semaphore, Stream, Tracer } from "effect"
import { inspect } from "node:util"
import {
  filledTopic,
  follow,
  joinedMember,
  type KafkaLayer,
  newMember,
  newReader,
  nextEvent,
  protocols,
  readAll,
  reasonOf,
  unique,
  values
} from "../../support/clients.ts"
import { Seen, until as waitFor } from "../../support/harness.ts"
import { passphrase } from "./certificates.ts"
import { passwords, reauthenticateMs, type SecuredBroker } from "./securedBroker.ts"

const base64 = (value: object) => Buffer.from(JSON.stringify(value)).toString("base64url")
const tokenHeader = base64({ alg: "none" })

/** An unsigned JWT, which the broker's default validator takes until it expires. */
const token = (lifeMs: number, claimedLifeMs = lifeMs) =>
  Effect.sync((): Connection.Token => {
    const now = Date.now()
    const claims = base64({ sub: "admin", iat: now / 1000 - 60, exp: (now + lifeMs) / 1000 })
    return { value: Redacted.make(`${tokenHeader}.${claims}.`), expiresAt: now + claimedLifeMs }
  })

// Refused clients shake hands in a loop. Too many at once starve the one broker, until short-lived tokens expire in line.
const turns = Semaphore.makeUnsafe(3)

const wrongPassword = "wrong-password-of-the-tests"

const roundTrip = Effect.gen(function* () {
  const topic = yield* filledTopic(2)
  const member = yield* joinedMember(unique("group"), [topic])
  expect(values(yield* readAll(topic))).toEqual(["0", "1"])
  yield* member.commit([{ topic, partition: 0, offset: 2, metadata: "" }])
})

/** Each kind of client; a Reader may connect only when it reads. */
const clients: ReadonlyArray<Effect.Effect<unknown, KafkaError.KafkaError, Kafka.Kafka | Scope.Scope>> = [
  Admin.make,
  Producer.make(),
  newMember("group", ["topic"]),
  readAll("topic")
]

export const securitySuite = (layer: (options: Connection.Options) => KafkaLayer, broker: () => SecuredBroker) => {
  const on = (options: Connection.Options) => Effect.provide(layer(options), { local: true })
  const trusting = (
    listener: Parameters<SecuredBroker["listener"]>[0],
    tls: Exclude<Connection.Options["tls"], boolean> = {}
  ) => ({
    brokers: broker().listener(listener),
    tls: { ca: broker().certificates.ca, ...tls }
  })
  const identity = ({ cert, key }: { cert: string; key: string }) => ({ cert, key: Redacted.make(key) })
  const withSasl = (sasl: Connection.Sasl) => ({ ...trusting("SECURE"), sasl })
  const user = (mechanism: keyof typeof passwords, password: string = passwords[mechanism], username = "admin") =>
    ({ mechanism, username, password: Redacted.make(password) }) as const

  /** Runs a test with every log line and span kept, and checks that none of them, nor its result, holds a secret. */
  const test = (name: string, body: () => Effect.Effect<unknown, unknown, Scope.Scope>) =>
    it.live(name, () =>
      Effect.gen(function* () {
        const seen: Array<unknown> = []
        const tracer = Tracer.make({
          span: (options) => {
            const span = new Tracer.NativeSpan(options)
            seen.push(span.attributes)
            return span
          }
        })
        const result = yield* Effect.suspend(body).pipe(
          Effect.scoped,
          turns.withPermits(1),
          Effect.withTracer(tracer),
          Effect.provide(Logger.layer([Logger.map(Logger.formatJson, (line) => seen.push(line))])),
          Effect.provideService(References.MinimumLogLevel, "All")
        )
        const text = inspect([result, seen], { depth: null, maxArrayLength: null, maxStringLength: null })
        const { client, encryptedClientKey } = broker().certificates
        const keys = [client.key, encryptedClientKey].map((pem) => pem.split("\n")[2]!)
        const secrets = [...Object.values(passwords), wrongPassword, passphrase, tokenHeader, ...keys]
        expect(secrets.filter((secret) => text.includes(secret))).toEqual([])
      })
    )

  const loud = { rdkafka: { debug: "all" } }

  const accepted: Record<string, () => Connection.Options> = {
    TLS: () => trusting("TLS"),
    "TLS, trusting several authorities": () =>
      trusting("TLS", { ca: broker().certificates.otherCa + broker().certificates.ca }),
    "TLS without verification": () => ({ brokers: broker().listener("MISNAMED"), tls: { verify: false } }),
    "TLS that checks the chain but not the host name": () => trusting("MISNAMED", { verifyHostname: false }),
    "PEM as bytes, and a list of authorities": () => {
      const { ca, client, otherCa } = broker().certificates
      const key = Redacted.make(new TextEncoder().encode(client.key))
      return trusting("MUTUAL", { ca: [otherCa, Buffer.from(ca)], cert: Buffer.from(client.cert), key })
    },
    "a client certificate": () => trusting("MUTUAL", identity(broker().certificates.client)),
    "a client certificate with an encrypted key": () =>
      trusting("MUTUAL", {
        ...identity({ ...broker().certificates.client, key: broker().certificates.encryptedClientKey }),
        passphrase: Redacted.make(passphrase)
      }),
    PLAIN: () => withSasl(user("plain")),
    "SCRAM-SHA-256": () => withSasl(user("scram-sha-256")),
    "SCRAM-SHA-512": () => withSasl(user("scram-sha-512")),
    "SCRAM without TLS": () => ({ brokers: broker().listener("OPEN"), sasl: user("scram-sha-256") }),
    OAUTHBEARER: () => withSasl({ mechanism: "oauthbearer", token: token(60_000) })
  }
  for (const [name, options] of Object.entries(accepted)) {
    test(`produces, joins, reads and commits with ${name}`, () =>
      roundTrip.pipe(Effect.scoped, on({ ...options(), ...loud })))
  }

  // A broker that only hangs up may be starting, so those cases are told when connectTimeout ends.
  const briefly = { connectTimeout: "3 seconds" } as const
  const refused: Record<string, readonly [KafkaError.Tag, RegExp, () => Connection.Options]> = {
    "a wrong PLAIN password": [
      "AuthenticationFailed",
      /refused the credentials|Authentication with .* failed/,
      () => withSasl(user("plain", wrongPassword))
    ],
    "a wrong SCRAM password": [
      "AuthenticationFailed",
      /refused the credentials|Authentication with .* failed/,
      () => withSasl(user("scram-sha-512", wrongPassword))
    ],
    "a mechanism that is not offered": [
      "AuthenticationFailed",
      /SCRAM-SHA-256/,
      () => ({ brokers: broker().listener("OPEN"), sasl: user("plain") })
    ],
    "no credentials": ["AuthenticationFailed", /sasl/, () => ({ ...trusting("SECURE"), ...briefly })],
    "credentials where none are taken": [
      "AuthenticationFailed",
      /sasl/,
      () => ({ brokers: broker().brokers, sasl: user("plain"), ...briefly })
    ],
    "a token that the broker refuses": [
      "AuthenticationFailed",
      /refused/,
      () => withSasl({ mechanism: "oauthbearer", token: token(-10_000, 60_000) })
    ],
    "a token source that fails": [
      "AuthenticationFailed",
      /sasl\.token/,
      () => withSasl({ mechanism: "oauthbearer", token: Effect.fail(new Error(`POST ?secret=${wrongPassword}`)) })
    ],
    "an untrusted certificate": ["TlsFailed", /tls\.ca/, () => trusting("TLS", { ca: broker().certificates.otherCa })],
    "an untrusted certificate whose host name is not checked": [
      "TlsFailed",
      /tls\.ca/,
      () => trusting("MISNAMED", { ca: broker().certificates.otherCa, verifyHostname: false })
    ],
    "a private authority by default": [
      "TlsFailed",
      /tls\.ca/,
      () => ({ brokers: broker().listener("TLS"), tls: true })
    ],
    "a certificate for another host": ["TlsFailed", /host name|ALTNAME/, () => trusting("MISNAMED")],
    "no client certificate": ["TlsFailed", /tls\.cert/, () => trusting("MUTUAL")],
    "an untrusted client certificate": [
      "TlsFailed",
      /tls\.cert/,
      () => trusting("MUTUAL", identity(broker().certificates.stranger))
    ],
    "plaintext on a TLS port": ["TlsFailed", /speaks TLS/, () => ({ brokers: broker().listener("TLS") })],
    "TLS on a plaintext port": [
      "TlsFailed",
      /speaks TLS/,
      () => ({ ...trusting("TLS"), brokers: broker().brokers, ...briefly })
    ]
  }
  for (const [name, [_tag, message, options]] of Object.entries(refused)) {
    test(`fails every kind of client with ${_tag} for ${name}`, () =>
      Effect.gen(function* () {
        // This connectTimeout outlasts the test, so a refusal must be told without waiting for it.
        const errors = yield* Effect.forEach(clients, (client) => Effect.flip(Effect.scoped(client)), {
          concurrency: "unbounded"
        }).pipe(on({ connectTimeout: "10 minutes", ...options(), ...loud }))
        for (const { reason } of errors) expect(reason).toMatchObject({ _tag, message: expect.stringMatching(message) })
        return errors
      }))
  }

  test("goes on past the life of its tokens, and past a failure of their source", () => {
    const lifeMs = 3 * reauthenticateMs
    // Counted from the next renewal, so that the source is back well before the token in use expires.
    let failUntil: number | undefined = 0
    let failures = 0
    const source = Effect.suspend(() => {
      failUntil ??= Date.now() + 500
      return Date.now() < failUntil && ++failures ? Effect.fail("down") : token(lifeMs)
    })
    return Effect.gen(function* () {
      const topic = yield* filledTopic(1)
      const producer = yield* Producer.make()
      const member = yield* joinedMember(unique("group"), [topic])
      const { until } = yield* follow(yield* newReader(), { topic, partition: 0 })
      const start = Date.now()
      failUntil = undefined
      while (Date.now() < start + 2 * lifeMs) {
        const place = yield* producer.send({ topic, value: "" })
        yield* until((batch) => batch.next > place.offset)
        yield* Effect.retry(Effect.delay(member.commit([{ ...place, metadata: "" }]), 100), {
          while: (error) => error.isRetryable
        })
      }
      expect(failures).toBeGreaterThan(0)
    }).pipe(Effect.scoped, on(withSasl({ mechanism: "oauthbearer", token: source })))
  })

  test("fails a running member and read when the broker stops accepting their tokens", () => {
    let valid = true
    const source = Effect.suspend(() => token(valid ? 2 * reauthenticateMs : -10_000, 2 * reauthenticateMs))
    return Effect.gen(function* () {
      const topic = yield* filledTopic(1)
      const member = yield* joinedMember(unique("group"), [topic])
      const { until } = yield* follow(yield* newReader(), { topic, partition: 0 })
      yield* until((batch) => batch.caughtUp)
      valid = false
      expect((yield* reasonOf(Effect.forever(member.next)))._tag).toBe("AuthenticationFailed")
      expect((yield* reasonOf(until(() => false)))._tag).toBe("AuthenticationFailed")
      expect((yield* reasonOf(Producer.make()))._tag).toBe("AuthenticationFailed")
    }).pipe(Effect.scoped, on({ ...withSasl({ mechanism: "oauthbearer", token: source }), ...briefly }))
  })

  test("goes on consuming, and opens new clients, when the broker refuses a login and then accepts again", () => {
    // The bad tokens claim a long life, so only their refusal can have them replaced.
    let bad = 0
    const source = Effect.suspend(() => (bad > 0 && bad-- ? token(-10_000, 600_000) : token(2 * reauthenticateMs)))
    return Effect.gen(function* () {
      const topic = yield* filledTopic(1)
      const seen = new Seen()
      const group = yield* ConsumerGroup.make({ groupId: unique("group"), initialOffset: "earliest" })
      yield* Effect.gen(function* () {
        yield* seen.count(1)
        bad = 3
        yield* waitFor("a bad token", () => bad < 3)
        yield* Effect.all(
          [readAll(topic), Effect.flatMap(Producer.make(), (producer) => producer.send({ topic, value: "" }))],
          { concurrency: 2 }
        )
        yield* seen.count(2)
      }).pipe(Effect.raceFirst(group.consume([topic], seen.handler)))
      expect(bad).toBe(0)
    }).pipe(Effect.scoped, on(withSasl({ mechanism: "oauthbearer", token: source })))
  })

  test("names an advertised address that cannot be reached, and where it comes from", () =>
    Effect.gen(function* () {
      const topic = yield* Effect.scoped(filledTopic(1)).pipe(on({ brokers: broker().brokers }))
      const outage = (reader: Port.Reader) =>
        Effect.flatMap(Deferred.make<never, KafkaError.KafkaError>(), (failed) => {
          const onOutage = (error?: KafkaError.KafkaError) => error && Deferred.doneUnsafe(failed, Effect.fail(error))
          return Effect.andThen(follow(reader, { topic, partition: 0 }, 0, { onOutage }), Deferred.await(failed))
        })
      const calls: typeof clients = [
        Effect.flatMap(Admin.make, (admin) => admin.committedOffsets("group")),
        Effect.flatMap(Admin.make, (admin) => admin.deleteRecords([{ topic, partition: 0, offset: 0 }])),
        Effect.flatMap(Producer.make({ deliveryTimeout: "3 seconds" }), (producer) =>
          producer.send({ topic, value: "" })
        ),
        Effect.flatMap(newMember("group", [topic]), (member) =>
          Effect.flatMap(nextEvent(member, "Down"), ({ error }) => error)
        ),
        Effect.flatMap(newReader(), outage)
      ]
      const reasons = yield* Effect.forEach(calls, reasonOf, { concurrency: "unbounded" }).pipe(
        Effect.scoped,
        on({ brokers: broker().listener("MISPLACED"), ...briefly })
      )
      const named = expect.stringMatching(new RegExp(`${broker().misplaced}, from a broker's advertised\\.listeners`))
      expect(reasons.map(({ message }) => message)).toEqual(calls.map(() => named))
    }))

  test("fails to describe a KIP-848 group that reads a topic which the caller may not see", () =>
    Effect.gen(function* () {
      const groupId = unique("app")
      const admin = yield* Effect.provideContext(
        Admin.make,
        yield* Layer.build(layer(withSasl(user("plain", passwords.plain, "app"))))
      )
      yield* Effect.gen(function* () {
        yield* joinedMember(groupId, [yield* filledTopic(1)], { protocol: protocols["KIP-848"] })
        expect(yield* reasonOf(admin.describeGroup(groupId))).toEqual({
          _tag: "NotAuthorized",
          message: expect.stringContaining("Describe on each topic")
        })
      }).pipe(Effect.scoped, on({ brokers: broker().brokers }))
    }))

  test("reads and keeps a table with no ACL on any group", () =>
    Effect.gen(function* () {
      const topic = unique("app")
      yield* Effect.gen(function* () {
        yield* (yield* Admin.make).ensureTopic({ name: topic, partitions: 1 })
        yield* (yield* Producer.make()).send({ topic, key: "a", value: "1" })
      }).pipe(Effect.scoped, on({ brokers: broker().brokers }))
      yield* Effect.gen(function* () {
        expect(values(yield* Stream.runCollect(TopicReader.stream(topic, { to: "latest" })))).toEqual(["1"])
        const table = yield* TopicTable.make(Topic.make(topic, { key: Codec.text, value: Codec.text }))
        expect(yield* table.entries).toEqual([["a", "1"]])
      }).pipe(Effect.scoped, on(withSasl(user("plain", passwords.plain, "reader"))))
    }))

  test("works within a consumer's ACLs, and says so when one is missing or withdrawn", () =>
    Effect.gen(function* () {
      const [topic, busy, foreign] = [unique("app"), unique("app"), unique("foreign")]
      const groups = { eager: unique("app"), "KIP-848": unique("app") }
      const feeder = yield* Effect.gen(function* () {
        const admin = yield* Admin.make
        for (const name of [topic, busy, foreign]) yield* admin.ensureTopic({ name, partitions: 1 })
        return yield* Producer.make()
      }).pipe(Effect.provideContext(yield* Layer.build(Kafka.layer({ brokers: broker().brokers }))))
      yield* Effect.forkScoped(Effect.forever(Effect.delay(feeder.send({ topic: busy, value: "" }), 5)))

      yield* Effect.gen(function* () {
        const admin = yield* Admin.make
        expect(yield* admin.ensureTopic({ name: topic, partitions: 1 })).toBe(false)
        const members = [
          yield* newMember(groups.eager, [topic]),
          yield* newMember(groups["KIP-848"], new RegExp(`${topic}|${foreign}`), { protocol: protocols["KIP-848"] })
        ]
        for (const member of members) {
          expect((yield* nextEvent(member, "Assigned")).partitions).toEqual([{ topic, partition: 0 }])
          yield* member.commit([{ topic, partition: 0, offset: 0, metadata: "" }])
        }
        const reader = yield* newReader()
        const read = yield* follow(reader, { topic, partition: 0 })
        const other = yield* follow(reader, { topic: busy, partition: 0 })
        yield* read.until((batch) => batch.caughtUp)

        const denied = <A, R>(effect: Effect.Effect<A, KafkaError.KafkaError, R>) =>
          Effect.map(reasonOf(effect), (reason) => expect(reason).toMatchObject({ _tag: "NotAuthorized" }))
        yield* denied(admin.describeGroup("foreign"))
        yield* denied(admin.deleteTopic(topic))
        yield* denied(reader.read({ topic: foreign, partition: 0 }, { offset: 0 }, { deliver: () => {} }))
        yield* denied(joinedMember("foreign", [topic]))
        yield* denied(Effect.flatMap(Producer.make(), (producer) => producer.send({ topic, value: "" })))
        yield* denied(Producer.make({ transactionalId: "foreign" }))

        const named = `--topic ${topic} --group ${groups.eager} --group ${groups["KIP-848"]}`
        yield* broker().acl(`--add --deny-principal User:app --operation Read ${named}`)
        yield* denied(read.until(() => false))
        for (const member of members) {
          yield* denied(member.commit([{ topic, partition: 0, offset: 0, metadata: "" }]))
          yield* denied(Effect.forever(member.next))
        }
        const { offset } = yield* feeder.send({ topic: busy, value: "" })
        yield* other.until((batch) => batch.next > offset)
      }).pipe(Effect.scoped, on(withSasl(user("plain", passwords.plain, "app"))))
    }))
}
