import { Connection } from "@effect-sarama/core"
import { describe, expect, it } from "@effect/vitest"
import { ConfigProvider, Effect, Redacted } from "effect"
import { X509Certificate } from "node:crypto"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { inspect } from "node:util"
import { makeCertificates, passphrase } from "../../../test/system/security/certificates.ts"
import * as Credentials from "../src/internal/credentials.ts"

const folder = mkdtempSync(join(tmpdir(), "certificates-"))
const { ca, otherCa, client, stranger, encryptedClientKey } = makeCertificates(folder)
rmSync(folder, { recursive: true })

const secret = "a-secret-text"
const sasl = { mechanism: "plain", username: "u", password: Redacted.make(secret) } as const
const resolve = (options: object) => Connection.resolve({ brokers: "a", ...options })

describe("Connection.resolve", () => {
  it.effect.each([
    [" a:1 , b:2,", {}, ["a", 1, "b", 2]],
    [["a:1, b", " c_d.example "], {}, ["a", 1, "b", 9092, "c_d.example", 9092]],
    ["a:1 b:2\nc:3;", {}, ["a", 1, "b", 2, "c", 3]],
    ["[::1]:19092,[fe80::1],::1", {}, ["::1", 19_092, "fe80::1", 9092, "::1", 9092]],
    ["PLAINTEXT://a:1/", {}, ["a", 1]],
    ["ssl://a:1", { tls: true }, ["a", 1]],
    ["kafka+ssl://a:1,kafka://b:2", { tls: true }, ["a", 1, "b", 2]],
    ["SASL_SSL://a:1", { tls: true, sasl }, ["a", 1]]
  ] as const)("reads the brokers %j", ([brokers, rest, expected]) =>
    Effect.map(resolve({ brokers, ...rest }), (settings) =>
      expect(settings.brokers.flatMap(({ host, port }) => [host, port])).toEqual(expected)
    )
  )

  const key = Redacted.make(client.key)
  it.effect.each([
    ["brokers", /at least one/, { brokers: " , " }],
    ["brokers", /text/, { brokers: undefined }],
    ["brokers", /65535/, { brokers: "a:70000" }],
    ["brokers", /host:port/, { brokers: "9092" }],
    ["brokers", /IPv6/, { brokers: "::1:9092" }],
    ["brokers", /tls is not set/, { brokers: "SSL://a:1" }],
    ["brokers", /sasl is not set/, { brokers: "SASL_SSL://a:1", tls: true }],
    ["brokers", /tls is set/, { brokers: "PLAINTEXT://a:1", tls: true }],
    ["brokers", /http/, { brokers: "http://a:1" }],
    ["brokers", /credentials/, { brokers: `user:${secret}@a:1` }],
    ["brokers", /credentials/, { brokers: `kafka://u:${secret},x@a:1` }],
    ["brokers", /credentials/, { brokers: `kafka://a:1?password=${secret}` }],
    ["brokers", /contradict/, { brokers: "SSL://a:1,PLAINTEXT://b:1", tls: true }],
    ["ssl", /tls/, { ssl: true }],
    ["clientId", /empty/, { clientId: "" }],
    ["connectTimeout", /duration/, { connectTimeout: "soon" }],
    ["rdkafka.debug", /text/, { rdkafka: { debug: undefined } }],
    ["tls.ca", /not the name of its file/, { tls: { ca: "/etc/ca.pem" } }],
    ["tls.ca", /empty list/, { tls: { ca: [] } }],
    ["tls.ca[1]", /PEM/, { tls: { ca: [ca, new X509Certificate(ca).raw] } }],
    ["tls.ca", /cut short in its certificate 2/, { tls: { ca: ca + otherCa.slice(0, 200) } }],
    ["tls.verifyHostname", /tls.verify is false/, { tls: { verify: false, verifyHostname: true } }],
    ["rack", /empty/, { rack: "" }],
    ["tls.verify", /true or false/, { tls: { verify: "no" } }],
    ["tls.key", /needed/, { tls: { cert: client.cert } }],
    ["tls.cert", /needed/, { tls: { key } }],
    ["tls.key", /Redacted/, { tls: { cert: client.cert, key: secret } }],
    ["tls.key", /PEM/, { tls: { cert: client.cert, key: Redacted.make(secret) } }],
    ["tls.key", /not the key/, { tls: { cert: stranger.cert, key } }],
    ["tls.passphrase", /encrypted/, { tls: { cert: client.cert, key: Redacted.make(encryptedClientKey) } }],
    ["sasl.mechanism", /scram-sha-256/, { sasl: { ...sasl, mechanism: "gssapi" } }],
    ["sasl.password", /Redacted/, { sasl: { ...sasl, password: secret } }],
    ["sasl.password", /NUL/, { sasl: { ...sasl, password: Redacted.make(`${secret}\0`) } }],
    ["sasl.token", /Effect/, { sasl: { mechanism: "oauthbearer", token: secret } }]
  ] as const)("refuses a wrong %s, saying %s, and shows no secret", ([field, message, options]) =>
    Effect.map(Effect.flip(resolve(options)), (error) => {
      expect(error.reason).toMatchObject({ _tag: "InvalidConfig", field, message: expect.stringMatching(message) })
      expect(inspect(error, { depth: null })).not.toContain(secret)
    })
  )

  it.effect("takes PEM as bytes, and a list of authorities", () =>
    Effect.gen(function* () {
      const bytes = { cert: Buffer.from(client.cert), key: Redacted.make(new TextEncoder().encode(client.key)) }
      const { tls } = yield* resolve({ tls: { ca: [Buffer.from(otherCa.trim()), ca], ...bytes } })
      expect(tls).toMatchObject({ ca: otherCa + ca, cert: client.cert })
      expect(Redacted.value(tls!.key!)).toBe(client.key)
    })
  )

  it.effect.each([
    [true, { verify: true, verifyHostname: true }],
    [{ verifyHostname: false }, { verify: true, verifyHostname: false }],
    [{ verify: false }, { verify: false, verifyHostname: false }]
  ] as const)("checks what the tls option %j asks for", ([tls, expected]) =>
    Effect.map(resolve({ tls }), (settings) => expect(settings.tls).toMatchObject(expected))
  )

  it.effect("verifies certificates and waits 30 seconds by default", () =>
    Effect.map(resolve({ tls: { ca } }), (settings) =>
      expect(settings).toMatchObject({ tls: { verify: true }, connectTimeoutMs: 30_000, clientId: "effect-sarama" })
    )
  )
})

describe("a token source", () => {
  const good = { value: Redacted.make(secret), expiresAt: Date.now() + 3_600_000 }
  it.live.each([
    [/milliseconds/, Effect.succeed({ ...good, expiresAt: good.expiresAt / 1000 })],
    [/Redacted/, Effect.succeed({ ...good, value: Redacted.make(`${secret}\x01host=other`) })],
    [/extension/, Effect.succeed({ ...good, extensions: { auth: "x" } })],
    [/failed/, Effect.die(secret)]
  ] as const)("refuses a source, saying %s, and shows no secret", ([message, source]) =>
    Effect.map(Effect.flip(Credentials.token(source)), (error) => {
      expect(error.reason).toMatchObject({ _tag: "AuthenticationFailed", message: expect.stringMatching(message) })
      expect(inspect(error, { depth: null })).not.toContain(secret)
    })
  )
})

describe("Connection.config", () => {
  const fromEnv = (env: Record<string, string>) =>
    Effect.flatMap(
      Connection.config.parse(ConfigProvider.fromEnv({ env: { KAFKA_BROKERS: "a", ...env } })),
      Connection.resolve
    )

  it.effect("reads every variable", () =>
    Effect.gen(function* () {
      const settings = yield* fromEnv({
        KAFKA_BROKERS: "a:1, b:2",
        KAFKA_CLIENT_ID: "billing ",
        KAFKA_CONNECT_TIMEOUT: "5 seconds",
        KAFKA_TLS_CA: ca.replaceAll("\n", "\\n"),
        KAFKA_TLS_CERT: client.cert,
        KAFKA_TLS_KEY: encryptedClientKey,
        KAFKA_TLS_PASSPHRASE: passphrase,
        KAFKA_TLS_VERIFY: "False",
        KAFKA_SASL_MECHANISM: "SCRAM-SHA-512",
        KAFKA_SASL_USERNAME: "app",
        KAFKA_SASL_PASSWORD: secret
      })
      expect(settings).toMatchObject({
        brokers: [{ host: "a" }, { host: "b" }],
        clientId: "billing",
        connectTimeoutMs: 5000,
        tls: { ca, cert: client.cert, verify: false },
        sasl: { mechanism: "scram-sha-512", username: "app" }
      })
      expect(inspect(settings, { depth: null })).not.toMatch(new RegExp(`${secret}|${passphrase}|PRIVATE`))
    })
  )

  it.effect("takes empty variables for unset, a bare number for milliseconds, and KAFKA_TLS alone", () =>
    Effect.gen(function* () {
      const env = { KAFKA_TLS: "", KAFKA_TLS_CA: "", KAFKA_SASL_USERNAME: "", KAFKA_CONNECT_TIMEOUT: "250" }
      expect(yield* fromEnv(env)).toMatchObject({ tls: undefined, sasl: undefined, connectTimeoutMs: 250 })
      expect((yield* fromEnv({ KAFKA_TLS: "TRUE" })).tls).toMatchObject({ verify: true })
    })
  )

  it.effect.each([
    ["KAFKA_SASL_PASSWORD", { KAFKA_SASL_MECHANISM: "plain", KAFKA_SASL_USERNAME: "app" }],
    ["KAFKA_SASL_MECHANISM", { KAFKA_SASL_USERNAME: "app", KAFKA_SASL_PASSWORD: secret }],
    ["KAFKA_TLS", { KAFKA_TLS: "perhaps" }],
    ["KAFKA_BROKERS", { KAFKA_BROKERS: "" }]
  ] as const)("names %s rather than connect without it", ([name, env]) =>
    Effect.map(Effect.flip(fromEnv(env)), (error) => expect(error.message).toContain(name))
  )
})
