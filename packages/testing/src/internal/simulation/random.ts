import type * as Random from "effect/Random"

/** Seeded random numbers: a counter through MurmurHash3's finalizer, which costs nothing to set up. */
export class SeededRandom implements Random.Random {
  private state: number

  constructor(seed: number) {
    this.state = mix(seed)
  }

  nextDoubleUnsafe(): number {
    this.state = (this.state + 0x9e3779b9) | 0
    return mix(this.state) / 2 ** 32
  }

  nextIntUnsafe(): number {
    return (this.below(2 ** 21) - 2 ** 20) * 2 ** 32 + this.below(2 ** 32)
  }

  /** A whole number from 0 up to, and without, the limit. */
  below(limit: number): number {
    return Math.floor(this.nextDoubleUnsafe() * limit)
  }

  oneIn(count: number): boolean {
    return this.below(count) === 0
  }

  pick<A>(choices: ReadonlyArray<A>): A {
    return choices[this.below(choices.length)]!
  }

  /** Another sequence, so that what one party draws does not change what another gets. */
  fork(): SeededRandom {
    return new SeededRandom(this.below(2 ** 32))
  }
}

const mix = (value: number): number => {
  const first = Math.imul(value ^ (value >>> 16), 0x85ebca6b)
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35)
  return (second ^ (second >>> 16)) >>> 0
}
