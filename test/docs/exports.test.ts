import * as consumer from "@effect-sarama/consumer"
import * as core from "@effect-sarama/core"
import * as fetch from "@effect-sarama/fetch"
import * as testing from "@effect-sarama/testing"
import { expect, it } from "@effect/vitest"
import { pages } from "./pages.ts"

const exported = Object.entries({ core, consumer, testing, fetch }).flatMap(([name, modules]) =>
  Object.entries(modules).map(([module, values]) => [name, module, Object.keys(values).toSorted()])
)

it("the packages export exactly the modules and values that the reference lists", () => {
  const section = pages.get("docs/reference.md")!.split("\n## Exports\n")[1]!
  const listed = [...section.matchAll(/^\| (\w+) \| \[?`(\w+)`.*?\|(.*)\|$/gm)].map(([, name, module, cell]) => [
    name,
    module,
    [...cell!.matchAll(/`(\w+)`/g)].map(([, value]) => value!).toSorted()
  ])
  expect(listed).toEqual(exported)
})
