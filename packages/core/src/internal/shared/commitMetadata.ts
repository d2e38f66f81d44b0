/**
 * The metadata of a Kafka commit: the user's text, and then a marker that says which log the offset belongs to. It is a
 * stored format. The commit's own leader epoch will not do, since Sarama repeats an old one with every later offset.
 */
import type { Commit, Place } from "../../Port.ts"

// The broker's default `offset.metadata.max.bytes`, less the NUL that the Confluent binding adds.
const maxStoredBytes = 4095

/** The most that a user's text may take, so that the marker fits after it. */
export const maxTextBytes = 4000

// oxlint-disable-next-line no-control-regex -- the marker begins with ASCII's record separator.
const marker = /\x1e(\d+),(?:(\d+)@(\d+))?,([\w-]{22})?;$/

/** Whether the metadata ends with a whole marker. */
export const hasMarker = (metadata: string): boolean => marker.test(metadata)

/** The metadata to commit at a place. */
export const encode = (text: string, { offset, previous, topicId }: Place): string => {
  // Text that looks like a marker needs a real one after it, or it would be cut off.
  if (previous === undefined && topicId === undefined && !hasMarker(text)) return text
  const record = previous === undefined ? "" : `${previous.leaderEpoch}@${previous.offset}`
  const marked = `${text}\x1e${offset},${record},${topicId ?? ""};`
  // Only text that another client committed can be this long.
  return Buffer.byteLength(marked) > maxStoredBytes ? text : marked
}

/** The user's text and the place. A marker counts only with the offset that it was written for. */
export const decode = ({
  metadata,
  offset
}: Pick<Commit, "metadata" | "offset">): { readonly text: string; readonly place: Place } => {
  const found = marker.exec(metadata)
  if (found === null) return { text: metadata, place: { offset } }
  const [, writtenFor, epoch, previousOffset, topicId] = found
  const text = metadata.slice(0, found.index)
  if (Number(writtenFor) !== offset) return { text, place: { offset } }
  const previous = epoch === undefined ? undefined : { offset: Number(previousOffset), leaderEpoch: Number(epoch) }
  return { text, place: { offset, previous, topicId } }
}
