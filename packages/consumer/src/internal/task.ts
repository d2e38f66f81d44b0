import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Place, Reader, Receiver } from "@effect-sarama/core/Port"
import type * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"

/** Runs at most one effect at a time from plain callbacks, which may stop it even while it is starting. */
export class Task {
  private readonly context: Context.Context<never>
  private current: { fiber?: Fiber.Fiber<unknown, unknown> } | undefined

  constructor(context: Context.Context<never>) {
    this.context = context
  }

  get isRunning(): boolean {
    return this.current !== undefined
  }

  /** `onExit` is not called for an effect that was stopped or replaced. */
  start<A, E>(make: (isCurrent: () => boolean) => Effect.Effect<A, E>, onExit: (exit: Exit.Exit<A, E>) => void): void {
    this.stop()
    const run: NonNullable<Task["current"]> = {}
    this.current = run
    const isCurrent = (): boolean => this.current === run
    const fiber = Effect.runForkWith(this.context)(Effect.suspend(() => make(isCurrent)))
    if (!isCurrent()) return fiber.interruptUnsafe()
    run.fiber = fiber
    fiber.addObserver((exit) => {
      if (!isCurrent()) return
      this.current = undefined
      onExit(exit)
    })
  }

  /** Starts a read; one that was stopped or replaced tells its receiver nothing more. */
  read(
    reader: Reader,
    of: TopicPartition,
    from: Place,
    { deliver, demand, onOutage, onSlow }: Receiver,
    onFailure: (cause: Cause.Cause<KafkaError>) => void
  ): void {
    this.start(
      (isCurrent) =>
        reader.read(of, from, {
          demand,
          deliver: (batch) => isCurrent() && deliver(batch),
          onOutage: (error) => isCurrent() && onOutage?.(error),
          onSlow: () => isCurrent() && onSlow?.()
        }),
      (exit) => Exit.isFailure(exit) && onFailure(exit.cause)
    )
  }

  stop(): void {
    const fiber = this.current?.fiber
    this.current = undefined
    fiber?.interruptUnsafe()
  }
}
