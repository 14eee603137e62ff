"""The Abort command."""

from dataclasses import replace

from nvmelab.device.expect import expect, expect_since_2_2, expect_success
from nvmelab.needs import PASSTHROUGH, needs, spec
from nvmelab.wire import Status, admin

NOT_ABORTED = 1
UNUSED_CID = 0xFFFE
"""Linux gives its admin commands no identifier as high as this."""


@spec("Base 2.2", "5.1.1", "5.1.1.2")
@needs(PASSTHROUGH)
def test_abort_of_an_unknown_command(controller):
    """Abort of a command that is not found succeeds, and says that nothing was aborted."""
    assert controller.run(admin.abort(0, UNUSED_CID)).result & NOT_ABORTED


@spec("Base 2.2", "4.1.1", "5")
@needs(PASSTHROUGH)
def test_abort_with_an_nsid(controller):
    """Abort uses no NSID, so one that is given is an invalid field."""
    answer = controller.submit(replace(admin.abort(0, UNUSED_CID), nsid=1))

    expect_since_2_2(controller, answer, Status.INVALID_FIELD)


@spec("Base 2.2", "5.1.1", "5.1.1.2")
def test_abort_of_a_completed_command(driver, controller, flush, sq):
    """Abort of a command that has completed aborts nothing, and does not complete it again."""
    done = sq.run(flush)

    assert controller.run(admin.abort(sq.qid, done.cid)).result & NOT_ABORTED

    driver.round_trip()
    assert not sq.cq.has_new()


@spec("Base 2.2", "5.1.1")
def test_abort_does_not_linger(controller, flush, sq):
    """An Abort that found nothing does not strike a later command with that identifier."""
    controller.run(admin.abort(sq.qid, 7))

    sq.place(flush, cid=7)
    sq.ring()

    expect_success(sq.cq.take())


@spec("Base 2.2", "5.1.1", "5.1.1.2")
def test_abort_of_an_event_request(driver, controller):
    """An event request that Abort claims to have aborted ends with Command Abort Requested."""
    cid = driver.request_event()

    aborted = not controller.run(admin.abort(0, cid)).result & NOT_ABORTED

    ended = [driver.next_event()] if aborted else driver.events_so_far()
    for entry in ended:
        assert entry is not None, "the aborted request never completed"
        assert entry.cid == cid
        expect(entry, Status.ABORT_REQUESTED)


@spec("Base 2.2", "5.1.1", "5.1.1.2")
def test_abort_of_a_queued_command(driver, flush):
    """Abort of a waiting command touches no other, and its answer matches the command's fate."""
    sq = driver.create_sq(driver.create_short_cq(2))
    *others, target = sq.submit_copies(flush, 6)
    request = driver.admin.submit(admin.abort(sq.qid, target))
    driver.round_trip()

    entries = {entry.cid: entry for entry in sq.cq.reap(6)}
    answer = driver.admin.cq.claim(0, request)

    expect_success(answer, *(entries[cid] for cid in others))
    if answer.result & NOT_ABORTED:
        expect(entries[target], Status.SUCCESS, Status.ABORT_REQUESTED)
    else:
        expect(entries[target], Status.ABORT_REQUESTED)
