"""Calendar dates, weekdays and clock times. Names are spelled out here because `strftime` follows the locale."""

from calendar import monthrange
from datetime import date, timedelta

from cgttrl_pools.templates import Draw, Example, templates
from cgttrl_pools.words import FRIENDS, words

MONTHS = words("January, February, March, April, May, June, July, August, September, October, November, December")
WEEKDAYS = words("Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday")
OUTINGS = words("film, concert, lesson, meeting, match, tour, rehearsal")


def numeric(day: date) -> str:
    return f"{day.month:02}/{day.day:02}/{day.year}"


def spelled(day: date) -> str:
    return f"{MONTHS[day.month - 1]} {day.day}, {day.year}"


def clock(minutes: int) -> str:
    return f"{minutes // 60}:{minutes % 60:02}"


def any_day(draw: Draw) -> date:
    return date(1990, 1, 1) + timedelta(draw.one(range(13_000)))


def moved(question: str, lead: str, start: date, days: int) -> Example:
    """Count from `start` by at most four weeks, forwards or back, which crosses at most one month's end."""
    end = start + timedelta(days)
    count = start.day + days
    if end.month == start.month or days > 0:
        lines = [
            f"Count {'forward' if days > 0 else 'back'}: {start.day} {'+' if days > 0 else '-'} {abs(days)} = {count}."
        ]
        if end.month != start.month:
            length = monthrange(start.year, start.month)[1]
            lines.append(
                f"{MONTHS[start.month - 1]} has {length} days, so move into the next month: {count} - {length} = "
                f"{count - length}."
            )
    else:
        length = monthrange(end.year, end.month)[1]
        lines = [
            f"That goes back into {MONTHS[end.month - 1]}, which has {length} days.",
            f"Count back: {length} + {start.day} - {-days} = {length + count}.",
        ]
    conclusion = f"The date is {spelled(end)}, which is {numeric(end)}."
    return Example(f"{question} Give the date as MM/DD/YYYY.", [lead, *lines, conclusion], numeric(end))


def days_later(draw: Draw) -> Example:
    start, days = any_day(draw), draw.one(range(2, 25))
    question = (
        f"{draw.one(FRIENDS)} mails a parcel on {spelled(start)}. It arrives {days} days later. When does it arrive?"
    )
    return moved(question, f"The parcel arrives {days} days after {spelled(start)}.", start, days)


def days_earlier(draw: Draw) -> Example:
    start, days = any_day(draw), draw.one(range(2, 25))
    question = f"A {draw.one(OUTINGS)} is on {spelled(start)}. It was booked {days} days earlier. When was it booked?"
    return moved(question, f"The booking was {days} days before {spelled(start)}.", start, -days)


def weeks_later(draw: Draw) -> Example:
    start, weeks = any_day(draw), draw.one(range(2, 5))
    question = f"{draw.one(FRIENDS)} borrows a book on {spelled(start)}. It is due {weeks} weeks later. When is it due?"
    return moved(question, f"The loan lasts {weeks} * 7 = {weeks * 7} days.", start, weeks * 7)


def weekday_later(draw: Draw) -> Example:
    today, weeks, rest = draw.one(range(7)), draw.one(range(1, 9)), draw.one(range(2, 7))
    days, answer = 7 * weeks + rest, WEEKDAYS[(today + rest) % 7]
    return Example(
        f"Today is {WEEKDAYS[today]}. What day of the week will it be in {days} days?",
        [
            f"The weekdays repeat every 7 days: {days} / 7 = {weeks} remainder {rest}.",
            f"Count {rest} days on from {WEEKDAYS[today]}.",
            f"It will be {answer}.",
        ],
        answer,
    )


def end_time(draw: Draw) -> Example:
    hour, minute, length = draw.one(range(1, 10)), draw.one(range(30, 60, 5)), draw.one(range(35, 60, 5))
    outing, total, answer = draw.one(OUTINGS), minute + length, clock(60 * hour + minute + length)
    return Example(
        f"A {outing} starts at {clock(60 * hour + minute)} and lasts {length} minutes. At what time does it end?",
        [
            f"Add the minutes: {minute} + {length} = {total}.",
            f"That passes the next hour by {total} - 60 = {total - 60} minutes.",
            f"The {outing} ends at {answer}.",
        ],
        answer,
    )


def minutes_between(draw: Draw) -> Example:
    hour, minute, after = draw.one(range(6, 11)), draw.one(range(5, 60, 5)), draw.one(range(5, 60, 5))
    name, before, next_hour = draw.one(FRIENDS), 60 - minute, 60 * (hour + 1)
    return Example(
        f"{name} leaves home at {clock(next_hour - before)} and reaches work at {clock(next_hour + after)}. "
        "How many minutes does the trip take?",
        [
            f"Until {clock(next_hour)} there are 60 - {minute} = {before} minutes.",
            f"Add the minutes after that: {before} + {after} = {before + after}.",
            f"The trip takes {before + after} minutes.",
        ],
        str(before + after),
    )


TEMPLATES = templates(days_later, days_earlier, weeks_later, weekday_later, end_time, minutes_between)
