import { runCommand, temporaryFolder } from "@effect-sarama/tools/processes"
import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { existsSync, globSync, readFileSync, symlinkSync, writeFileSync } from "node:fs"
import { basename, dirname, join } from "node:path"
import { root } from "../system/programs/program.ts"
import { pages } from "./pages.ts"

const bin = (name: string, ...args: Array<string>) =>
  runCommand({ name, program: join(root, "node_modules/.bin", name), args })

it.live(
  "every TypeScript block type-checks, and those that are test files pass",
  () =>
    Effect.gen(function* () {
      const folder = yield* temporaryFolder("manual")
      const blocks = [...pages].flatMap(([path, text]) =>
        [...text.matchAll(/^```(?:ts|typescript)(?: title="(.+)")?\n([^]*?)^```/gm)].map(
          ({ 1: title, 2: code, index }) => ({
            file: title ?? `${basename(path, ".md")}-line-${text.slice(0, index).split("\n").length}.ts`,
            code: code!
          })
        )
      )
      expect(blocks.length).toBeGreaterThan(10)
      for (const { code, file } of blocks) writeFileSync(join(folder, file), code)
      symlinkSync(join(root, "node_modules"), join(folder, "node_modules"))
      const compilerOptions = { noEmit: true, noUnusedLocals: false }
      writeFileSync(join(folder, "package.json"), JSON.stringify({ type: "module" }))
      writeFileSync(
        join(folder, "tsconfig.json"),
        JSON.stringify({ extends: join(root, "tsconfig.base.json"), compilerOptions })
      )
      writeFileSync(
        join(folder, "vitest.config.js"),
        `export default { ssr: { resolve: { conditions: ["effect-sarama-source"] } } }`
      )

      yield* bin("tsc", "--project", folder)
      const tests = blocks.filter(({ file }) => file.endsWith(".test.ts"))
      expect(yield* bin("vitest", "run", "--root", folder, "--no-color")).toContain(
        `Test Files  ${tests.length} passed`
      )
    }),
  120_000
)

it("every link leads to a file, and to a heading if it names one", () => {
  const anchorsOf = (text: string) =>
    [...text.matchAll(/^#+ (.+)$/gm)].map(([, title]) =>
      title!
        .toLowerCase()
        .replaceAll(/[^\w -]/g, "")
        .replaceAll(" ", "-")
    )
  const broken = [...pages].flatMap(([path, text]) =>
    [...text.matchAll(/\]\((?!https:)([^)#]*)(?:#([^)]+))?\)/g)].flatMap(([link, file, anchor]) => {
      const target = file ? join(dirname(path), file) : path
      const works =
        existsSync(join(root, target)) && (anchor === undefined || anchorsOf(pages.get(target) ?? "").includes(anchor))
      return works ? [] : [`${path}: ${link}`]
    })
  )
  expect(broken).toEqual([])
})

it("every export of a public module has a JSDoc", () => {
  const bare = globSync("packages/*/src/[A-Z]*.ts", { cwd: root }).flatMap((path) =>
    [...readFileSync(join(root, path), "utf8").matchAll(/(?<!\*\/\n)^export .*/gm)].map(([line]) => `${path}: ${line}`)
  )
  expect(bare).toEqual([])
})
