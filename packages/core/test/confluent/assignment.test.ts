import { expect, it } from "@effect/vitest"
import * as Assignment from "../../src/internal/confluent/member/assignment.ts"

const partitions = (...numbers: Array<number>) => numbers.map((partition) => ({ topic: "t", partition }))

const recorded = (eager: boolean) => {
  const log: Array<string> = []
  const assignment = Assignment.make({
    eager,
    answer: () => log.push("answer"),
    emit: (event) =>
      log.push(`${event._tag}${"partitions" in event ? event.partitions.map((of) => of.partition).join("") : ""}`)
  })
  assignment.assigned(partitions(0, 1, 2))
  return { log, assignment }
}

it("stays lost after an eviction during a revoke until the member has really rejoined", () => {
  const { log, assignment } = recorded(false)
  assignment.revoked(partitions(2), false)
  assignment.evicted()
  assignment.assigned([])
  expect(log).toEqual(["Assigned012", "Revoked2", "answer", "Lost"])
  assignment.revoked(partitions(1), false)
  assignment.assigned([])
  assignment.assigned(partitions(3))
  expect(log.slice(4)).toEqual(["answer", "Assigned03"])
})

it("reports one loss, however many signs of it come", () => {
  const { log, assignment } = recorded(true)
  assignment.evicted()
  assignment.revoked(partitions(0, 1, 2), true)
  assignment.evicted()
  assignment.assigned(partitions(1))
  expect(log).toEqual(["Assigned012", "Lost", "answer", "Assigned1"])
})

it("knows a commit from before a rejoin from one after it", () => {
  const { assignment } = recorded(false)
  assignment.commitSent()
  assignment.assigned(partitions(3))
  assignment.revoked(partitions(0, 1, 2, 3), true)
  expect(assignment.hasRejoinedSinceCommit()).toBe(false)
  assignment.assigned(partitions(0))
  expect(assignment.hasRejoinedSinceCommit()).toBe(true)
  assignment.commitSent()
  expect(assignment.hasRejoinedSinceCommit()).toBe(false)
})
