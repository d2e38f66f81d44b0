import type { TopicPartition } from "../../Partition.ts"
import type { Protocol } from "../../Port.ts"

/** A member as an assignor sees it. */
export interface Candidate<P> {
  readonly topics: ReadonlySet<string>
  /** Its share in the last assignment. */
  readonly previous: Iterable<P>
}

/** Gives each candidate's share, in their order. Partitions come sorted, and each has a subscriber. */
export type Assignor = <P extends TopicPartition>(
  candidates: ReadonlyArray<Candidate<P>>,
  partitions: ReadonlyArray<P>
) => Array<Array<P>>

const byShares =
  (
    fill: <P extends TopicPartition>(
      shares: ReadonlyArray<Candidate<P> & { readonly held: Array<P> }>,
      partitions: ReadonlyArray<P>
    ) => void
  ): Assignor =>
  <P extends TopicPartition>(candidates: ReadonlyArray<Candidate<P>>, partitions: ReadonlyArray<P>) => {
    const shares = candidates.map((candidate) => ({ ...candidate, held: new Array<P>() }))
    fill(shares, partitions)
    return shares.map((share) => share.held)
  }

const range = byShares((shares, partitions) => {
  for (const [topic, left] of Map.groupBy(partitions, (partition) => partition.topic)) {
    const subscribers = shares.filter((share) => share.topics.has(topic))
    subscribers.forEach((share, index) => {
      share.held.push(...left.splice(0, Math.ceil(left.length / (subscribers.length - index))))
    })
  }
})

const roundRobin = byShares((shares, partitions) => {
  let turn = 0
  for (const partition of partitions) {
    while (!shares[turn % shares.length]!.topics.has(partition.topic)) turn++
    shares[turn++ % shares.length]!.held.push(partition)
  }
})

const sticky = byShares((shares, partitions) => {
  const free = new Set(partitions)
  for (const share of shares) {
    for (const partition of share.previous) {
      if (share.topics.has(partition.topic) && free.delete(partition)) share.held.push(partition)
    }
  }
  const lightest = (topic: string) =>
    shares
      .filter((share) => share.topics.has(topic))
      .reduce((best, share) => (share.held.length < best.held.length ? share : best))
  for (const partition of free) lightest(partition.topic).held.push(partition)

  // Taking from the heaviest first moves no more partitions than balance needs.
  const moveOne = () => {
    const heaviestFirst = shares.toSorted((a, b) => b.held.length - a.held.length)
    const least = heaviestFirst.at(-1)?.held.length ?? 0
    for (const { held } of heaviestFirst) {
      if (held.length <= least + 1) break
      const index = held.findLastIndex((partition) => lightest(partition.topic).held.length + 1 < held.length)
      if (index < 0) continue
      const moved = held.splice(index, 1)[0]!
      lightest(moved.topic).held.push(moved)
      return true
    }
    return false
  }
  while (moveOne());
})

/** The assignors by name. */
export const assignors: Record<Protocol["assignor"], Assignor> = {
  range,
  roundrobin: roundRobin,
  "cooperative-sticky": sticky,
  uniform: sticky
}
