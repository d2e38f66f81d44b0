/** The promises that one group must keep under one fault, as a function of what was seen. */

/** A message that the broker has acknowledged. Ids count up in the order of each partition's log. */
export interface Sent {
  readonly id: number
  readonly partition: number
  readonly key: string
}

/** Partitions whose log was cut, or whose topic was made again. */
export interface Rewrite {
  readonly partitions: ReadonlyArray<number>
  /** The first id in the new log. */
  readonly firstId: number
  /** Kafka deletes a group's offsets with the topic, so a member may rightly start afresh. */
  readonly dropsCommits: boolean
}

/** What a kind of handler promises, beyond losing nothing. */
export interface Promises {
  readonly order: "partition" | "key" | "none"
  /** What makes its effects happen once even in a session that does not end cleanly. A database holds the offsets too. */
  readonly exactlyOnce?: "transaction" | "database"
}

export interface Observation {
  readonly sent: ReadonlyArray<Sent>
  /** The ids that took effect, in order: calls, or what the transactions committed. */
  readonly effects: ReadonlyArray<number>
  readonly promises: Promises
  readonly outOfRange: "fail" | "earliest"
  readonly rewrite: Rewrite | undefined
  /** The partitions of sessions that did not end cleanly. */
  readonly unclean: ReadonlyArray<number>
  /** The partitions of `OffsetReset` events. */
  readonly resets: ReadonlyArray<number>
  /** Why `consume` failed: a KafkaError's reason, and the text. */
  readonly failure: { readonly reason: string | undefined; readonly text: string } | undefined
  /** What did not happen in time. */
  readonly overdue: ReadonlyArray<string>
  /** The longest that a message had waited while status said `running` with no lag, and the most that is allowed. */
  readonly hiddenMillis: number
  readonly noticeMillis: number
}

export interface Problem {
  readonly check: "loss" | "repeats" | "order" | "outOfRange" | "failure" | "liveness" | "honesty"
  readonly text: string
}

const listed = (messages: ReadonlyArray<Sent>) =>
  `${messages.length} (${messages
    .slice(0, 5)
    .map(({ id, partition }) => `id ${id} in partition ${partition}`)
    .join(", ")})`

/** The runs of messages that must keep their order. */
const sequencesOf = ({ promises }: Observation, messages: ReadonlyArray<Sent>) => [
  ...Map.groupBy(
    messages,
    ({ id, key, partition }) => ({ partition, key: `${partition} ${key}`, none: id })[promises.order]
  ).values()
]

// A message that no later one has passed may still come, which is a matter of liveness.
const loss = (seen: Observation) => {
  const done = new Set(seen.effects)
  const skipped = sequencesOf(seen, seen.sent).flatMap((run) => {
    const last = run.findLastIndex(({ id }) => done.has(id))
    return run.filter(({ id }, index) => index < last && !done.has(id))
  })
  return skipped.length > 0 && `Skipped ${listed(skipped)}.`
}

const repeats = ({ effects, promises, resets, rewrite, sent, unclean }: Observation) => {
  const counts = Map.groupBy(effects, (id) => id)
  const isAllowed = ({ id, partition }: Sent) =>
    (resets.includes(partition) && id < (rewrite?.firstId ?? 0)) ||
    (unclean.includes(partition) && promises.exactlyOnce === undefined)
  const repeated = sent.filter((message) => (counts.get(message.id)?.length ?? 0) > 1 && !isAllowed(message))
  return repeated.length > 0 && `Repeated ${listed(repeated)}.`
}

const order = (seen: Observation) => {
  const byId = new Map(seen.sent.map((message) => [message.id, message]))
  const firsts = [...new Set(seen.effects)].flatMap((id) => byId.get(id) ?? [])
  const late = sequencesOf(seen, firsts).flatMap((run) =>
    run.filter(({ id }, index) => id < (run[index - 1]?.id ?? -1))
  )
  return late.length > 0 && `Handled late ${listed(late)}.`
}

const outOfRange = ({ failure, outOfRange: policy, promises, resets, rewrite }: Observation) => {
  const rewritten = rewrite?.partitions ?? []
  const hasFailed = failure?.reason === "OutOfRange"
  if (hasFailed && (rewrite === undefined || policy !== "fail")) return `A false alarm: ${failure.text}`
  const wrong = resets.filter((partition) => policy === "fail" || !rewritten.includes(partition))
  if (wrong.length > 0) return `Partition ${wrong[0]} was reset for no reason.`
  if (rewrite === undefined || (rewrite.dropsCommits && promises.exactlyOnce !== "database")) return false
  const isNoticed = policy === "fail" ? hasFailed : rewritten.every((partition) => resets.includes(partition))
  return !isNoticed && `The log was replaced, and "${policy}" was not applied.`
}

/** Every promise that was broken. */
export const check = (seen: Observation): ReadonlyArray<Problem> => {
  const { failure, hiddenMillis, noticeMillis, overdue } = seen
  const results: Record<Problem["check"], string | false> = {
    loss: loss(seen),
    repeats: repeats(seen),
    order: order(seen),
    outOfRange: outOfRange(seen),
    failure: failure !== undefined && failure.reason !== "OutOfRange" && failure.text,
    liveness: overdue.length > 0 && overdue.join(" "),
    honesty:
      hiddenMillis > noticeMillis &&
      `Status said "running" with no lag when a message had waited ${Math.round(hiddenMillis)} ms.`
  }
  return Object.entries(results).flatMap(([name, text]) => (text === false ? [] : ({ check: name, text } as Problem)))
}
