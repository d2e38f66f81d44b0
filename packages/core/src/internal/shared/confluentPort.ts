/** The Confluent driver, for a layer that replaces a part of it and shares its `Login`. */
export { make } from "../confluent/port.ts"
