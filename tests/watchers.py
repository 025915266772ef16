"""Watchers that list the reports of some work, or stop it at one of them."""

from itertools import accumulate, count, groupby
from operator import itemgetter

from explorer.progress import watched


class Stop(BaseException):
    pass


def reports_of(work):
    heard = []
    with watched(lambda stage, fraction: heard.append((stage, fraction))):
        work()
    return heard


def stops_among(heard):
    """The number of each stage's last report, which finds the most work half done."""
    lengths = (len(list(run)) for _, run in groupby(heard, itemgetter(0)))
    return [total - 1 for total in accumulate(lengths)]


def stopping_at(number):
    """The first report has the number 0."""
    numbers = count()

    def watcher(stage, fraction):
        if next(numbers) == number:
            raise Stop

    return watched(watcher)
