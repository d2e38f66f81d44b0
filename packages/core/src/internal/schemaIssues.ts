/** Words a Schema issue from the schema alone. Effect's formatters also show record keys and checks' own texts. */
import type * as SchemaAST from "effect/SchemaAST"
import * as SchemaIssue from "effect/SchemaIssue"

const longestPath = 200

const step = (parent: SchemaAST.AST | undefined, key: PropertyKey): string => {
  if (parent?._tag === "Arrays" && typeof key === "number") return `[${key}]`
  const isDeclared = parent?._tag === "Objects" && parent.propertySignatures.some(({ name }) => name === key)
  return isDeclared ? `.${String(key)}` : ".*"
}

const problem = (issue: SchemaIssue.Issue): string => {
  switch (issue._tag) {
    case "InvalidType":
    case "AnyOf":
      return SchemaIssue.defaultLeafHook(new SchemaIssue.InvalidType(issue.ast))
    case "Filter": {
      const { expected, message } = issue.filter.annotations ?? {}
      return message ?? (expected === undefined ? "A check failed" : `Expected ${expected}`)
    }
    case "MissingKey":
      return "Missing key"
    case "UnexpectedKey":
      return "Unexpected key"
    case "OneOf":
      return "Expected exactly one member to match"
    default:
      return "Invalid value"
  }
}

const inner = (issue: SchemaIssue.Issue): SchemaIssue.Issue | undefined => {
  if (issue._tag === "Pointer" || issue._tag === "Encoding") return issue.issue
  return issue._tag === "Composite" || issue._tag === "AnyOf" ? issue.issues[0] : undefined
}

/** The first problem and its place, such as `it does not fit its schema at $.lines[2].cents (Expected number)`. */
export const describeIssue = (root: SchemaIssue.Issue): string => {
  let issue = root
  let parent: SchemaAST.AST | undefined
  let path = "$"
  for (let next = inner(issue); next !== undefined; issue = next, next = inner(issue)) {
    if (issue._tag === "Pointer") for (const key of issue.path) path += step(parent, key)
    parent = issue._tag === "Composite" ? issue.ast : undefined
  }
  const place = path.length > longestPath ? `${path.slice(0, longestPath)}...` : path
  return `it does not fit its schema at ${place} (${problem(issue)})`
}
