import { Network } from "../network/network.ts"
import { type Runtime, Signal } from "../runtime.ts"
import { Group } from "./group.ts"
import { defaultSessionTimeoutMs, type GroupClient } from "./rebalancer.ts"
import { Topics } from "./topics.ts"
import type { ProducerEpoch } from "./transactions.ts"

/** The options of the layer, validated. */
export interface Settings {
  readonly connectTimeoutMs: number
  readonly consumerSessionTimeoutMs: number
  readonly minSessionTimeoutMs: number
  readonly patienceMs: number
}

/** The settings of a cluster that is given none. */
export const defaults: Settings = {
  connectTimeoutMs: 30_000,
  consumerSessionTimeoutMs: defaultSessionTimeoutMs,
  minSessionTimeoutMs: 6000,
  patienceMs: 1000
}

/** All the state of one in-memory cluster. */
export class Cluster {
  readonly runtime: Runtime
  readonly settings: Settings
  readonly network: Network
  readonly topics: Topics
  readonly groups: Map<string, Group> = new Map()
  /** The latest producer of each transactional id. */
  readonly producerEpochs: Map<string, ProducerEpoch> = new Map()
  /** Tells of changes to groups, marks and transactions. */
  readonly changes: Signal
  /** How many times a mark has moved. */
  marks = 0
  /** Hears that a member's handler has failed. */
  onFailure: ((group: Group, member: GroupClient) => void) | undefined
  private readonly named = new Map<string, number>()

  constructor(runtime: Runtime, settings: Settings) {
    this.runtime = runtime
    this.settings = settings
    this.changes = new Signal(runtime)
    this.network = new Network(runtime, settings.connectTimeoutMs)
    this.network.watchers.add(() => {
      for (const group of this.groups.values()) group.rebalancer.schedule()
    })
    this.topics = new Topics(() => {
      for (const group of this.groups.values()) group.rebalancer.topicsChanged()
    })
  }

  /** The group with this id, which is made if there is none. */
  group(id: string): Group {
    return this.groups.getOrInsertComputed(id, () => new Group(this, id))
  }

  recreateTopic(name: string): void {
    this.topics.recreate(name)
    for (const group of this.groups.values()) group.offsets.delete(name)
    this.changes.notify()
  }

  /** `member-1`, `member-2` and so on. */
  name(prefix: string): string {
    const number = (this.named.get(prefix) ?? 0) + 1
    this.named.set(prefix, number)
    return `${prefix}-${number}`
  }
}
