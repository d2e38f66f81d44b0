import { runTool, startCluster } from "@effect-sarama/tools/broker"
import { freePort, host } from "@effect-sarama/tools/ports"
import { temporaryFolder } from "@effect-sarama/tools/processes"
import { Effect } from "effect"
import { makeCertificates } from "./certificates.ts"

const scramPassword = "scram-password-of-the-tests"
export const passwords = {
  plain: "plain password,=of the tests",
  "scram-sha-256": scramPassword,
  "scram-sha-512": scramPassword
}

/** How often the broker makes a SASL connection authenticate again. */
export const reauthenticateMs = 2000

const login = (module: string, options = "") => `org.apache.kafka.common.security.${module} required ${options};`

const keystore = (prefix: string, { cert, key }: { cert: string; key: string }) => ({
  [`${prefix}ssl.keystore.type`]: "PEM",
  [`${prefix}ssl.keystore.certificate.chain`]: cert,
  [`${prefix}ssl.keystore.key`]: key
})

/** One broker with every kind of listener. `admin` may do anything, and any other user only what an ACL allows. */
export const startSecuredBroker = Effect.gen(function* () {
  const certificates = makeCertificates(yield* temporaryFolder("certificates"))
  // What the MISPLACED listener tells its clients to use; nothing listens there.
  const misplacedPort = yield* freePort
  const cluster = yield* startCluster({
    listeners: {
      TLS: "SSL",
      MUTUAL: "SSL",
      MISNAMED: "SSL",
      SECURE: "SASL_SSL",
      OPEN: "SASL_PLAINTEXT",
      MISPLACED: "PLAINTEXT"
    },
    formatArgs: ["256", "512"].flatMap((bits) => [
      "--add-scram",
      `SCRAM-SHA-${bits}=[name=admin,password=${scramPassword}]`
    ]),
    properties: ({ listenerPorts, port }) => ({
      "advertised.listeners": Object.entries({ PLAINTEXT: port, ...listenerPorts, MISPLACED: misplacedPort })
        .map(([name, advertised]) => `${name}://${host}:${advertised}`)
        .join(),
      ...keystore("", certificates.broker),
      ...keystore("listener.name.misnamed.", certificates.misnamed),
      "ssl.truststore.type": "PEM",
      "ssl.truststore.certificates": certificates.ca,
      "listener.name.mutual.ssl.client.auth": "required",
      "listener.name.secure.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
      "listener.name.secure.plain.sasl.jaas.config": login(
        "plain.PlainLoginModule",
        ["admin", "app", "reader"].map((name) => `user_${name}="${passwords.plain}"`).join(" ")
      ),
      "listener.name.secure.scram-sha-256.sasl.jaas.config": login("scram.ScramLoginModule"),
      "listener.name.secure.scram-sha-512.sasl.jaas.config": login("scram.ScramLoginModule"),
      "listener.name.secure.oauthbearer.sasl.jaas.config": login(
        "oauthbearer.OAuthBearerLoginModule",
        `unsecuredLoginStringClaim_sub="broker"`
      ),
      "listener.name.open.sasl.enabled.mechanisms": "SCRAM-SHA-256",
      "listener.name.open.scram-sha-256.sasl.jaas.config": login("scram.ScramLoginModule"),
      "connections.max.reauth.ms": String(reauthenticateMs),
      "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
      "super.users": "User:ANONYMOUS;User:admin;User:CN=client"
    })
  })
  const acl = (args: string) =>
    runTool("org.apache.kafka.tools.AclCommand", ["--bootstrap-server", cluster.brokers[0]!, ...args.split(" ")])
  yield* acl("--add --allow-principal User:app --consumer --topic app- --group app- --resource-pattern-type prefixed")
  yield* acl("--add --allow-principal User:reader --operation Read --topic app- --resource-pattern-type prefixed")
  return {
    brokers: cluster.brokers,
    listener: cluster.listener,
    certificates,
    acl,
    misplaced: `${host}:${misplacedPort}`
  }
})

export type SecuredBroker = Effect.Success<typeof startSecuredBroker>
