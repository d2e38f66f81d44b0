/**
 * The messages past the mark that were finished when a session ended, for the next owner to leave out. They are the
 * metadata of the commit, and so a stored format.
 */
import { maxTextBytes } from "@effect-sarama/core/internal/shared/commitMetadata"
import { deflateRawSync, inflateRawSync } from "node:zlib"

export interface FinishedAhead {
  /** In order. */
  readonly offsets: Set<number>
  /** That of the last of them, or -1. After a cut, another message at one of these offsets has a later epoch. */
  readonly leaderEpoch: number
}

/** Undefined if it does not fit in a commit. */
export const encode = (mark: number, { leaderEpoch, offsets }: FinishedAhead): string | undefined => {
  const steps = [...offsets].map((offset, index, all) => offset - (all[index - 1] ?? mark))
  const text = `done:${mark}:${leaderEpoch}:${deflateRawSync(steps.join()).toString("base64url")}`
  return text.length > maxTextBytes ? undefined : text
}

/** Undefined for any other text, and for one that was written with another mark. */
export const decode = (mark: number, text: string): FinishedAhead | undefined => {
  const [, writtenFor, leaderEpoch, packed] = /^done:(\d+):(-1|\d+):([\w-]+)$/.exec(text) ?? []
  if (Number(writtenFor) !== mark) return undefined
  try {
    let offset = mark
    const steps = inflateRawSync(Buffer.from(packed!, "base64url")).toString().split(",")
    if (!steps.every((step) => /^\d+$/.test(step))) return undefined
    return { offsets: new Set(steps.map((step) => (offset += Number(step)))), leaderEpoch: Number(leaderEpoch) }
  } catch {
    return undefined
  }
}
