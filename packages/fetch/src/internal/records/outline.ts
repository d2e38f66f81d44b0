/** A first look at a partition's records, by their headers alone, so that the next Fetch need not wait for the rest. */
import { type Chunks, int32, int64 } from "../bytes.ts"
import { Field } from "./decoder.ts"

/** A transaction whose messages `read_committed` hides. */
export interface Aborted {
  readonly producerId: string
  readonly firstOffset: number
}

/** One partition's part of a response. Its record batches are still in `body`, from `start` on. */
export interface Records {
  readonly body: Chunks
  readonly start: number
  readonly size: number
  readonly highWaterMark: number
  readonly lastStableOffset: number
  readonly aborted: ReadonlyArray<Aborted>
}

/** The most messages in one Batch. */
export const maxMessages = 1000
/** Record batches are copied out of the response in blocks, so that holding one Batch pins little else. */
const maxBlockBytes = 256 * 1024

/** The whole record batches of an answer. Nothing here is verified; if it is wrong, the read fails on its checks. */
export interface Outline {
  /** The sizes of runs of record batches. */
  readonly blocks: ReadonlyArray<number>
  readonly largestRecordBatch: number
  /** The offset after the last one, or -1, and its leader epoch. */
  readonly next: number
  readonly epoch: number
  /** Where a record batch is too small to be one of format 2. */
  readonly brokenAt: number | undefined
}

/** Keeps runs within a partition's `share` of the memory, and leaves out a last record batch that the broker cut off, to be fetched again. */
export const outline = (answer: Records, share: number): Outline => {
  const { body } = answer
  const blockBytes = Math.min(maxBlockBytes, share)
  const end = answer.start + answer.size
  const blocks: Array<number> = []
  let largestRecordBatch = 0
  let brokenAt: number | undefined
  let last = -1
  for (let at = answer.start, count = 0; at + Field.attributes <= end;) {
    const size = Field.leaderEpoch + body.int32At(at + Field.length)
    if (size < Field.records) brokenAt = at
    if (size < Field.records || at + size > end) break
    const records = body.int32At(at + Field.count)
    count += records
    if (last >= 0 && count <= maxMessages && blocks.at(-1)! + size <= blockBytes) blocks[blocks.length - 1]! += size
    else {
      blocks.push(size)
      count = records
    }
    largestRecordBatch = Math.max(largestRecordBatch, size)
    last = at
    at += size
  }
  if (last < 0) return { blocks, largestRecordBatch, next: -1, epoch: -1, brokenAt }
  const header = body.peek(last, Field.baseTimestamp)
  const next = Math.min(int64(header, 0) + int32(header, Field.lastOffsetDelta) + 1, Number.MAX_SAFE_INTEGER)
  return { blocks, largestRecordBatch, next, epoch: int32(header, Field.leaderEpoch), brokenAt }
}
