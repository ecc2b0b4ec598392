"""Judges the audit's answers by the bytes on the drives, for the model and the soak."""

from nova_pcicare.devices.ledger.entries import Query

FALSE_ERASED = "the audit says that all is erased"
FALSE_REUSE = "the audit reports a reuse that never was"
NEEDLESS_DOUBT = "the audit is incomplete, though nothing went wrong"


def questions(drives, projects):
    """Map each question to which the answer is "not erased" to a drive that shows it.

    ``projects`` has the project of each server. Other data is nobody's.
    """
    found = {}
    for drive in drives:
        if drive.tenant:
            found[Query(serials=(drive.serial,))] = drive
        if project := projects.get(drive.tenant):
            found[Query(server=drive.tenant)] = drive
            found[Query(project=project)] = drive
            found[Query(since="1970-01-01T00:00:00Z")] = drive
    return found


def faults(status, outcomes, doubts, bytes_exist, nothing_went_wrong, any_reuse):
    if status == 0 and bytes_exist:
        yield FALSE_ERASED
    if {"reused", "erased-after-reuse"} & set(outcomes) and not any_reuse:
        yield FALSE_REUSE
    if nothing_went_wrong and (doubts or "unknown" in outcomes):
        yield f"{NEEDLESS_DOUBT}: {doubts}"
