import { parseArgs } from "node:util"

/** Reads the flags that `defaults` names, and exits with the usage if they, or `check`, find fault. */
export const readFlags = <Name extends string, A>(
  usage: string,
  defaults: Readonly<Record<Name, string>>,
  check: (flags: Readonly<Record<Name, string>>) => A
): A => {
  try {
    const options = Object.fromEntries(Object.keys(defaults).map((name) => [name, { type: "string" as const }]))
    const given = Object.entries(parseArgs({ options }).values).map(([name, value]) => [name, String(value).trim()])
    return check({ ...defaults, ...Object.fromEntries(given) })
  } catch (error) {
    console.error(`${(error as Error).message}\nUsage: ${usage}`)
    return process.exit(2)
  }
}

export const wholeNumber = (flag: string, text: string): number => {
  if (!/^[1-9]\d{0,4}$/.test(text)) throw new Error(`--${flag} must be a whole number from 1 to 99999.`)
  return Number(text)
}
