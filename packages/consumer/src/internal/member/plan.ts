/** Which sessions should exist: a pure function from a state and events to the next state and the actions to take. */
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { MemberEvent } from "@effect-sarama/core/Port"
import type { EndCause } from "../../Session.ts"

export type Revoked = Extract<MemberEvent, { _tag: "Revoked" }>

export type Event =
  | Extract<MemberEvent, { _tag: "Assigned" | "Revoked" | "Lost" }>
  /** A commit was refused for want of membership, ahead of the `Lost` that says so. */
  | { readonly _tag: "Refused" }
  | { readonly _tag: "SessionOver"; readonly id: number }
  | { readonly _tag: "Stop"; readonly cause: EndCause }

export type Action =
  | { readonly _tag: "Start"; readonly id: number; readonly claims: ReadonlyArray<TopicPartition> }
  | { readonly _tag: "End"; readonly id: number; readonly cause: EndCause }
  | { readonly _tag: "ForgetMarks" }
  | { readonly _tag: "Release"; readonly revoked: Revoked }

interface Planned {
  readonly labels: ReadonlyArray<string>
  readonly ending: boolean
}

export interface State {
  readonly eager: boolean
  readonly perPartition: boolean
  readonly owned: ReadonlyMap<string, TopicPartition>
  readonly sessions: ReadonlyMap<number, Planned>
  readonly unreleased: ReadonlyArray<Revoked>
  /** False while an `Assigned` is due, so that no session starts only to be ended by it. */
  readonly assigned: boolean
  readonly stopCause: EndCause | undefined
  readonly lastId: number
}

interface Draft extends Omit<{ -readonly [K in keyof State]: State[K] }, "owned" | "sessions"> {
  readonly owned: Map<string, TopicPartition>
  readonly sessions: Map<number, Planned>
}

export const initial = (mode: Pick<State, "eager" | "perPartition">): State => ({
  ...mode,
  owned: new Map(),
  sessions: new Map(),
  unreleased: [],
  assigned: false,
  stopCause: undefined,
  lastId: 0
})

export const step = (
  state: State,
  events: ReadonlyArray<Event>
): { readonly state: State; readonly actions: ReadonlyArray<Action> } => {
  const draft: Draft = { ...state, owned: new Map(state.owned), sessions: new Map(state.sessions) }
  const actions = events.flatMap((event) => apply(draft, event))
  actions.push(...endStale(draft))
  const claimed = new Set([...draft.sessions.values()].flatMap((session) => session.labels))
  return { state: draft, actions: [...actions, ...release(draft, claimed), ...start(draft, claimed)] }
}

/** The sessions match the assignment, and none is ending. */
export const isSettled = (state: State): boolean =>
  state.assigned && state.stopCause === undefined && [...state.sessions.values()].every((session) => !session.ending)

export const isFinished = (state: State): boolean => state.stopCause !== undefined && state.sessions.size === 0

const apply = (draft: Draft, event: Event): ReadonlyArray<Action> => {
  switch (event._tag) {
    case "Assigned":
      for (const { topic, partition } of event.partitions) {
        draft.owned.set(Partition.label({ topic, partition }), { topic, partition })
      }
      draft.assigned = true
      return []
    case "Revoked":
      for (const partition of event.partitions) draft.owned.delete(Partition.label(partition))
      draft.assigned = false
      draft.unreleased = [...draft.unreleased, event]
      return end(draft, draft.stopCause ?? { _tag: "Rebalance" }, (session) => draft.eager && !session.ending)
    case "Lost":
    case "Refused":
      if (event._tag === "Lost") draft.owned.clear()
      draft.assigned = false
      // Sessions that are draining are told too: they must stop at once.
      return [...end(draft, { _tag: "Lost" }, () => true), { _tag: "ForgetMarks" }]
    case "SessionOver":
      draft.sessions.delete(event.id)
      return []
    case "Stop":
      draft.stopCause ??= event.cause
      return []
  }
}

const end = (draft: Draft, cause: EndCause, when: (session: Planned) => boolean): ReadonlyArray<Action> =>
  [...draft.sessions]
    .filter(([, session]) => when(session))
    .map(([id, session]) => {
      draft.sessions.set(id, { ...session, ending: true })
      return { _tag: "End", id, cause }
    })

const endStale = (draft: Draft): ReadonlyArray<Action> => {
  const fits = ({ labels }: Planned): boolean =>
    labels.every((label) => draft.owned.has(label)) && (draft.perPartition || labels.length === draft.owned.size)
  return end(
    draft,
    draft.stopCause ?? { _tag: "Rebalance" },
    (session) => !session.ending && (draft.stopCause !== undefined || !fits(session))
  )
}

const release = (draft: Draft, claimed: ReadonlySet<string>): ReadonlyArray<Action> => {
  const isFree = (revoked: Revoked): boolean =>
    draft.eager ? draft.sessions.size === 0 : !revoked.partitions.some((of) => claimed.has(Partition.label(of)))
  const free = draft.unreleased.filter(isFree)
  draft.unreleased = draft.unreleased.filter((revoked) => !free.includes(revoked))
  return free.map((revoked) => ({ _tag: "Release", revoked }))
}

const start = (draft: Draft, claimed: ReadonlySet<string>): ReadonlyArray<Action> => {
  if (!draft.assigned || draft.stopCause !== undefined) return []
  if (!draft.perPartition && draft.sessions.size > 0) return []
  const unclaimed = [...draft.owned]
    .filter(([label]) => !claimed.has(label))
    .map(([, partition]) => partition)
    .toSorted(Partition.compare)
  return (draft.perPartition ? unclaimed.map((partition) => [partition]) : [unclaimed]).map((claims) => {
    const id = ++draft.lastId
    draft.sessions.set(id, { labels: claims.map(Partition.label), ending: false })
    return { _tag: "Start", id, claims }
  })
}
