/** The records of a log, and the checksum that a reader of them must arrive at. */
import { createHash } from "node:crypto"
import { cycle, type Log, type Shape } from "./shapes.ts"
import { weigh, weighHeader } from "./tally.ts"

/** A record, whose value is JSON with that `id`. */
export interface Sample {
  readonly id: number
  readonly key: Buffer
  readonly value: Buffer
  readonly headers: Map<Buffer, Buffer>
}

const words = "order paid refund basket item invoice customer shipped pending total".split(" ")

// Words and some noise, so that it compresses about as real events do.
const text = (id: number, length: number): string =>
  Array.from(createHash("shake256", { outputLength: length }).update(String(id)).digest(), (byte) =>
    byte % 3 === 0 ? byte.toString(16) : `${words[byte % words.length]} `
  )
    .join("")
    .slice(0, length)

/** The records that each partition repeats. */
export const samplesOf = ({ headers, keys, valueBytes }: Log): ReadonlyArray<Sample> =>
  Array.from({ length: cycle }, (_, id) => {
    const frame = JSON.stringify({ id, note: "" }).length
    return {
      id,
      key: Buffer.from(`key-${id % keys}`),
      value: Buffer.from(JSON.stringify({ id, note: text(id, valueBytes - frame) })),
      headers: new Map(
        Array.from({ length: headers }, (_, place) => [
          Buffer.from(`header-${place}`),
          Buffer.from(text(id + place, 16))
        ])
      )
    }
  })

/** The checksum of the first `counts[partition]` messages of each partition. */
export const checksumOf = ({ log, work }: Shape, counts: ReadonlyArray<number>): number => {
  const upTo = [0]
  for (const { headers, id, key, value } of samplesOf(log)) {
    let weight = weigh(key, value) + (work === "json" ? id : 0)
    if (work === "headers") for (const [name, bytes] of headers) weight += weighHeader(name, bytes)
    upTo.push(upTo.at(-1)! + weight)
  }
  return counts.reduce((sum, count) => sum + Math.floor(count / cycle) * upTo[cycle]! + upTo[count % cycle]!, 0)
}
