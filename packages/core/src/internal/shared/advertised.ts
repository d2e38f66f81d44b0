import type { Settings } from "../../Connection.ts"

/** A sentence to add to the error for an address that failed, if that is not one of the user's own; else nothing. */
export const advice = ({ brokers }: Pick<Settings, "brokers">, host: string, port: number): string =>
  brokers.some((broker) => broker.host === host && broker.port === port)
    ? ""
    : ` The cluster gave the address ${host.includes(":") ? `[${host}]` : host}:${port}, from a broker's ` +
      "advertised.listeners: check that this broker is running, and that the address can be reached from here."
