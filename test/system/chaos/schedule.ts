/** The faults, and the order that a seed gives them. */
import { Effect, Random, Record, type Scope } from "effect"
import type { Brokers } from "./brokers.ts"
import { networkFaults } from "./network.ts"
import type { Pod } from "./pods.ts"
import type { Rewrites } from "./rewrites.ts"
import type { Traffic } from "./traffic.ts"

export interface World {
  readonly brokers: Brokers
  readonly pods: ReadonlyArray<Pod>
  readonly traffic: Traffic
  readonly rewrites: Rewrites
}

/** `target` is from 0 to 2, and `extraMs` up to 6 seconds. The Scope closes once the groups have recovered. */
type Action = (world: World, target: number, extraMs: number) => Effect.Effect<unknown, unknown, Scope.Scope>

const podRestart = "restart of a pod"
const podFreeze = "SIGSTOP of a pod"

const onPods: Record<string, Action> = {
  [podRestart]: ({ pods }, target) => pods[target]!.restart,
  "SIGKILL of a pod": ({ pods }, target, extraMs) => pods[target]!.kill(extraMs),
  [podFreeze]: ({ pods }, target, extraMs) => pods[target]!.freeze(1000 + extraMs / 3)
}

const onCluster: Record<string, Action> = {
  "SIGKILL of the coordinator": ({ brokers }) => brokers.kill(0),
  "SIGKILL of another broker": ({ brokers }, target) => brokers.kill(1 + (target % 2)),
  "SIGKILL of a broker, for good": ({ brokers }, target) => brokers.killForGood(target),
  "SIGKILL of all brokers": ({ brokers }) => brokers.killAll,
  "SIGSTOP of a broker": ({ brokers }, target) => brokers.freeze(target),
  "restart of a broker": ({ brokers }, target) => brokers.restart(target),
  "move of all leaders": ({ brokers }) => brokers.moveLeaders,
  "reassignment of all partitions": ({ brokers }) => brokers.reassign,
  "growth of the topic": ({ traffic }) => traffic.grow,
  "unclean election": ({ rewrites }) => rewrites.cut,
  "deletion of a topic, which is made again": ({ rewrites }) => rewrites.recreate
}

const onNetwork = Record.map(
  networkFaults,
  (fault): Action =>
    ({ brokers: { cluster }, pods }, target, extraMs) =>
      fault(cluster.proxy, cluster.proxy.only({ clientId: pods[target]!.id }), 1000 + extraMs)
)

export interface Fault {
  readonly name: string
  readonly target: number
  readonly delayMs: number
  readonly run: (world: World) => Effect.Effect<unknown, unknown, Scope.Scope>
}

/** Lanes run at the same time, and the faults of a lane one after another. */
export type Round = ReadonlyArray<ReadonlyArray<Fault>>

/** Draws from a shuffled deck, so that even a short run has many kinds. */
const dealer = <A>(cards: ReadonlyArray<A>): Effect.Effect<A> => {
  let deck: Array<A> = []
  return Effect.gen(function* () {
    if (deck.length === 0) deck = yield* Random.shuffle(cards)
    return deck.pop()!
  })
}

const faultOf = Effect.fnUntraced(function* (name: string, target: number) {
  const action = (onPods[name] ?? onCluster[name] ?? onNetwork[name])!
  const extraMs = yield* Random.nextIntBetween(0, 6000)
  const delayMs = yield* Random.nextIntBetween(0, 1500)
  return { name, target, delayMs, run: (world) => action(world, target, extraMs) } satisfies Fault
})

/** Rounds of one fault in the cluster, with others in the network and the pods meanwhile. */
export const plan = Effect.fnUntraced(function* (faults: number) {
  const anywhere = (actions: Record<string, Action>) =>
    Effect.flatMap(Effect.all([dealer(Object.keys(actions)), Random.nextIntBetween(0, 2)]), (pick) => faultOf(...pick))
  const [inCluster, inNetwork] = [anywhere(onCluster), anywhere(onNetwork)]
  // A freeze comes last, so that a round waits out one session timeout and not two.
  const ordinary = Object.keys(onPods).filter((name) => name !== podFreeze)
  const pairs = dealer(ordinary.flatMap((first) => Object.keys(onPods).map((second) => [first, second])))
  const twoFaults = (pod: number) => Effect.flatMap(pairs, (pair) => Effect.forEach(pair, (name) => faultOf(name, pod)))
  const shapes = dealer<(pods: ReadonlyArray<number>) => Effect.Effect<Round>>([
    // With the pods left alone, no rebalance can hide a stall.
    () => Effect.succeed([]),
    (pods) => Effect.all([Effect.forEach(pods, (pod) => faultOf(podRestart, pod))]),
    (pods) => Effect.forEach(pods.slice(1), twoFaults),
    (pods) => Effect.forEach(pods.slice(1), twoFaults),
    (pods) => Effect.forEach(pods, twoFaults),
    (pods) => Effect.forEach(pods, twoFaults)
  ])
  const rounds: Array<Round> = []
  let left = faults
  const takeFrom = (lane: ReadonlyArray<Fault>) => lane.filter(() => left-- > 0)
  const isComplete = () => left <= 0
  while (!isComplete()) {
    const first = yield* inCluster
    const second = yield* Effect.replicateEffect(inNetwork, 2)
    const others = yield* (yield* shapes)(yield* Random.shuffle([0, 1, 2]))
    rounds.push([[first], second, ...others].map(takeFrom))
  }
  return rounds
})
