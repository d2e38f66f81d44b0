/** How long brokers and members wait for each other. */
export const timings = {
  quick: {
    sessionTimeoutMs: 4000,
    classic: { sessionTimeout: 4000, heartbeatInterval: 500 },
    brokerProperties: { "broker.session.timeout.ms": "3000", "group.consumer.session.timeout.ms": "4000" }
  },
  // Shortened timings hide the faults that come of one default meeting another.
  default: { sessionTimeoutMs: 45_000, classic: {}, brokerProperties: {} }
}

export type Timings = keyof typeof timings
