/** A name and its value; a null value reads as an empty Buffer. */
export type Header = readonly [name: string, value: Buffer]

/** One record, as read from a partition. */
export interface Message {
  readonly topic: string
  readonly partition: number
  readonly offset: number
  /** Milliseconds since the epoch. */
  readonly timestamp: number
  readonly key: Buffer | null
  /** Null in a tombstone. */
  readonly value: Buffer | null
  /** In the order written; a name may repeat. */
  readonly headers: ReadonlyArray<Header>
}

/** The value of the last header of that name, as in Kafka's Java client. */
export const header = (message: Message, name: string): Buffer | undefined =>
  message.headers.findLast((entry) => entry[0] === name)?.[1]

/** Whether messages of open and aborted transactions are hidden. */
export type Isolation = "read_committed" | "read_uncommitted"
