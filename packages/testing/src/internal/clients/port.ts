import type { Port } from "@effect-sarama/core/Port"
import type { Cluster } from "../cluster/cluster.ts"
import { Network } from "../network/network.ts"
import * as Admin from "./admin.ts"
import { Member } from "./member.ts"
import * as Producer from "./producer.ts"
import * as Reader from "./reader.ts"

/** The port for the code under test. `onMember` hears of each member in the very step in which it joins. */
export const portOf = (cluster: Cluster, onMember?: (member: Member) => void): Port => {
  const { network } = cluster
  return {
    member: (options) =>
      network.connect(() => {
        const member = new Member(cluster, options)
        onMember?.(member)
        return { client: member.port, close: () => member.close() }
      }),
    reader: (options) => network.connect(() => Reader.open(cluster, options)),
    producer: (options) => network.connect(() => Producer.open(cluster, network, options)),
    admin: network.connect(() => Admin.open(cluster))
  }
}

/** The port for the test's own records, which meet no fault or outage and are not counted. */
export const portForTestData = (cluster: Cluster): Port => {
  const network = new Network(cluster.runtime, 0)
  return { ...portOf(cluster), producer: (options) => network.connect(() => Producer.open(cluster, network, options)) }
}
