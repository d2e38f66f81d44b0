/**
 * librdkafka's statistics, which come once a second. They alone tell why a partition gets nothing: most fetch errors
 * are retried in silence, and the binding reports the others without their partition, or drops them.
 */
import type { TopicPartition } from "../../../Partition.ts"

interface Broker {
  readonly nodeid: number
  readonly source: string
  readonly state: string
  /** Microseconds in that state. */
  readonly stateage: number
  readonly disconnects: number
  readonly waitresp_cnt: number
  /** The responses that have arrived whole. */
  readonly rx: number
  /** Microseconds since the last byte. */
  readonly rxidle: number
}

/** A partition as the client sees it; an offset that it has not heard is negative. */
export interface Partition {
  readonly desired: boolean
  /** The broker that it fetches from, which with a rack may be a follower. */
  readonly broker: number
  readonly leader: number
  readonly leader_epoch: number
  readonly fetch_state: string
  readonly hi_offset: number
  readonly eof_offset: number
}

/** One report. */
export interface Statistics {
  readonly brokers: Readonly<Record<string, Broker>>
  readonly topics: Readonly<Record<string, { readonly partitions: Readonly<Record<number, Partition>> }>>
  readonly rx_bytes: number
  readonly rxmsgs: number
  readonly rxmsg_bytes: number
}

/** What a client starts from. */
export const none: Statistics = { brokers: {}, topics: {}, rx_bytes: 0, rxmsgs: 0, rxmsg_bytes: 0 }

/** What comes before the brokers is left out, since the client id in it is not escaped. */
export const parse = (json: string): Statistics => JSON.parse(`{${json.slice(json.lastIndexOf('"brokers":{'))}`)

export const partitionOf = (statistics: Statistics, of: TopicPartition): Partition | undefined =>
  statistics.topics[of.topic]?.partitions?.[of.partition]

/** On a `"slow"` connection an answer is overdue and still arriving; on a `"silent"` one it is not arriving. */
export type Connection = "up" | "down" | "slow" | "silent"

/** Makes a function that tells from each report how the connection to each broker is, by broker id. */
export const connections = (overdueMs: number): ((statistics: Statistics) => ReadonlyMap<number, Connection>) => {
  const before = new Map<number, Broker & { readonly waitingSince: number }>()
  return ({ brokers }) => {
    const states = new Map<number, Connection>()
    for (const broker of Object.values(brokers)) {
      if (broker.source !== "learned") continue
      // The report may have waited for the event loop, so the time is its own.
      const now = broker.stateage / 1000
      const last = before.get(broker.nodeid)
      const isUp = broker.state === "UP" && broker.disconnects === (last ?? broker).disconnects
      const isWaiting = isUp && last?.state === "UP" && last.waitresp_cnt > 0 && broker.rx === last.rx
      const waitingSince = isWaiting ? last.waitingSince : now
      before.set(broker.nodeid, { ...broker, waitingSince })
      const overdue = broker.rxidle / 1000 > overdueMs ? "silent" : "slow"
      states.set(broker.nodeid, !isUp ? "down" : now - waitingSince > overdueMs + 1000 ? overdue : "up")
    }
    return states
  }
}
