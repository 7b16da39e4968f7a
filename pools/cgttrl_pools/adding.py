"""Everyday problems that add and subtract."""

from cgttrl_pools.stories import story
from cgttrl_pools.words import DOZENS, HUNDREDS, SOME, table, words

TEMPLATES = [
    story(
        "gift",
        "{name} <has|owns|has collected> {a} {things}. {His} {relative} gives {him} {b} more. "
        "How many {things} does {he} have <now|in all>?",
        "Add the new {things} to the ones {he} had: [a + b].",
        "{name} now has {result} {things}.",
        a=DOZENS,
        b=SOME,
    ),
    story(
        "give-away",
        "{name} had {a} {things} and <gave|handed|sold> {b} of them to {friend}. "
        "How many {things} does {name} <have left|still have>?",
        "Subtract the {things} that went to {friend}: [a - b].",
        "{name} has {result} {things} left.",
        a=DOZENS,
        b=SOME,
    ),
    story(
        "two-days-visitors",
        "The {venue} <had|welcomed|counted> {a} visitors on {day} and {b} on {weekend_day}. "
        "How many visitors came <on the two days|altogether>?",
        "Add the visitors of both days: [a + b].",
        "In all, {result} visitors came.",
        a=HUNDREDS,
        b=HUNDREDS,
    ),
    story(
        "three-pickers",
        "{name} picked {a} {fruits}, {friend} picked {b} and {other} picked {c}. "
        "How many {fruits} <did they pick together|were picked in total>?",
        "{name} and {friend} picked [two = a + b] {fruits}.",
        "Adding what {other} picked gives [two + c].",
        "Together they picked {result} {fruits}.",
        a=DOZENS,
        b=SOME,
        c=DOZENS,
    ),
    story(
        "how-many-more",
        "{name} has {a} {things} and {friend} has {b}. How many more {things} does {name} have than {friend}?",
        "To compare, subtract the smaller amount from the larger: [a - b].",
        "{name} has {result} more {things} than {friend}.",
        a=range(40, 99),
        b=range(8, 39),
    ),
    story(
        "how-many-fewer",
        "A <bakery|cafe|market stall> sold {a} {treats} in the morning and {b} in the afternoon. "
        "How many fewer {treats} were sold in the afternoon than in the morning?",
        "The difference between morning and afternoon is [a - b].",
        "In the afternoon, {result} fewer {treats} were sold.",
        a=range(60, 150),
        b=range(12, 58),
    ),
    story(
        "more-than",
        "{friend} <did|managed> {a} {moves}. {name} did {b} more {moves} than {friend}. "
        "How many {moves} did {name} do?",
        "{name} did more, so add the difference: [a + b].",
        "{name} did {result} {moves}.",
        a=DOZENS,
        b=SOME,
        moves=words("push-ups, sit-ups, squats, jumping jacks, lunges"),
    ),
    story(
        "more-than-reversed",
        "{name} has {a} {supplies}. That is {b} more than {friend} has. How many {supplies} does {friend} have?",
        "{name} has more, so {friend} has fewer.",
        "Subtract the difference: [a - b].",
        "{friend} has {result} {supplies}.",
        a=DOZENS,
        b=SOME,
    ),
    story(
        "fewer-than-total",
        "A farm has {a} {animals}. The farm next door has {b} fewer. "
        "How many {animals} do the two farms have <together|in all>?",
        "The farm next door has [second = a - b] {animals}.",
        "Add the two farms: [a + second].",
        "The two farms have {result} {animals}.",
        a=DOZENS,
        b=SOME,
    ),
    story(
        "unknown-start-lost",
        "{name} had some {things}. {He} <lost|gave away|traded away> {a} and now has {b}. "
        "How many {things} did {he} have <at first|to begin with>?",
        "Add the {things} that are gone to the ones {he} still has: [b + a].",
        "{name} had {result} {things} at first.",
        a=SOME,
        b=DOZENS,
    ),
    story(
        "unknown-start-gained",
        "Some {birds} were on a <roof|fence|wire>. Then {a} more landed, which made {b} in all. "
        "How many {birds} were there <at first|before>?",
        "Take the newcomers away from the total: [b - a].",
        "There were {result} {birds} at first.",
        a=SOME,
        b=range(22, 60),
    ),
    story(
        "unknown-change",
        "A <florist|flower shop|street seller> started the day with {a} {flowers} and ended it with {b}. "
        "How many {flowers} were sold?",
        "The number sold is the start minus what is left: [a - b].",
        "So {result} {flowers} were sold.",
        a=range(70, 200),
        b=range(5, 60),
    ),
    story(
        "unknown-growth",
        "A club had {a} {people} last year. More joined, and <now it has|this year there are> {b}. "
        "How many {people} joined?",
        "Subtract the old number from the new one: [b - a].",
        "So {result} {people} joined.",
        a=range(12, 45),
        b=range(48, 95),
    ),
    story(
        "passengers",
        "A {ride} carries {a} passengers. At the next stop {b} get off and {c} get on. "
        "How many passengers are on the {ride} now?",
        "After {b} get off, there are [stayed = a - b] passengers.",
        "After {c} get on, there are [stayed + c].",
        "The {ride} now carries {result} passengers.",
        a=range(22, 50),
        b=SOME,
        c=SOME,
        ride=words("bus, tram, train, ferry"),
    ),
    story(
        "pages-left",
        "{name} is reading a <book|novel|biography> of {a} pages. "
        "{He} read {b} pages on {day} and {c} on {weekend_day}. "
        "How many pages <are left|does {he} still have to read>?",
        "So far {he} has read [read = b + c] pages.",
        "The pages left are [a - read].",
        "{name} has {result} pages left to read.",
        a=range(190, 420),
        b=DOZENS,
        c=DOZENS,
    ),
    story(
        "still-needed",
        "A school wants to collect {a} {goods}. One class brings {b} and another brings {c}. "
        "How many more {goods} are needed?",
        "The classes bring [brought = b + c] {goods}.",
        "Subtract that from the goal: [a - brought].",
        "The school needs {result} more {goods}.",
        a=range(200, 501, 50),
        b=DOZENS,
        c=DOZENS,
        goods=words("cans, books, bottles, toys, blankets, coats"),
    ),
    story(
        "other-part",
        "There are {a} {group} in a {place}. {b} of them are {first} and the rest are {second}. How many are {second}?",
        "Subtract the known part from the whole: [a - b].",
        "So {result} of the {group} are {second}.",
        a=range(45, 99),
        b=range(11, 40),
        scene=table(
            "group/place/first/second",
            "students/hall/girls/boys, trees/park/oaks/maples, fish/pond/carp/trout, vehicles/garage/vans/cars, "
            "animals/field/goats/sheep, people/theater/adults/children",
        ),
    ),
    story(
        "ignore-other-goods",
        "{name} bought {a} {fruits} and {extra} {treats} for a <picnic|party|trip>. "
        "The guests ate {b} of the {fruits}. How many {fruits} are left?",
        "The question is about {fruits}, so the {treats} do not matter.",
        "The {fruits} left are [a - b].",
        "There are {result} {fruits} left.",
        a=range(22, 50),
        b=SOME,
        extra=DOZENS,
    ),
    story(
        "ignore-age",
        "{name}, who is {extra} years old, found {a} {things} in a drawer and {b} in the <attic|garage|closet>. "
        "How many {things} did {he} find?",
        "{His} age is not needed.",
        "Add the two finds: [a + b].",
        "{name} found {result} {things}.",
        a=DOZENS,
        b=SOME,
        extra=range(7, 16),
    ),
    story(
        "ignore-third-amount",
        "A gardener planted {a} {flowers}, {extra} bushes and {b} trees. "
        "How many more {flowers} than trees were planted?",
        "Only the {flowers} and the trees are compared.",
        "Their difference is [a - b].",
        "The gardener planted {result} more {flowers} than trees.",
        a=DOZENS,
        b=SOME,
        extra=SOME,
    ),
    story(
        "compare-changes",
        "{name} had {extra} {things}. {He} gave away {a} and later got {b} new ones. "
        "How many more {things} did {he} give away than {he} got?",
        "The starting amount does not matter here.",
        "Compare the number given away with the number received: [a - b].",
        "{name} gave away {result} more {things} than {he} got.",
        a=range(21, 45),
        b=SOME,
        extra=range(50, 99),
    ),
    story(
        "game-points",
        "In a <card|board|video|quiz> game, {name} scored {a} points, lost {b} points and then won {c} points. "
        "What was {his} final score?",
        "After the loss {he} had [low = a - b] points.",
        "After the win {he} had [low + c].",
        "{His} final score was {result} points.",
        a=DOZENS,
        b=SOME,
        c=DOZENS,
    ),
    story(
        "stock",
        "A <store|warehouse|shop> had {a} {supplies}. "
        "It sold {b} on {day}, sold {c} the next day and then received {d} more. How many {supplies} does it have now?",
        "It sold [sold = b + c] {supplies}.",
        "That left [left = a - sold].",
        "With the delivery it has [left + d].",
        "It now has {result} {supplies}.",
        a=range(200, 600),
        b=DOZENS,
        c=DOZENS,
        d=DOZENS,
    ),
    story(
        "height-chain",
        "{name} is {a} cm tall. {friend} is {b} cm taller than {name}, and {other} is {c} cm shorter than {friend}. "
        "How tall is {other}?",
        "The height of {friend} is [middle = a + b] cm.",
        "The height of {other} is [middle - c] cm.",
        "{other} is {result} cm tall.",
        a=range(125, 170),
        b=SOME,
        c=SOME,
    ),
    story(
        "start-of-two-changes",
        "{name} deleted {a} {files} from {his} <phone|tablet|laptop> and then added {b}. Now it holds {c} {files}. "
        "How many did it hold at the start?",
        "Work backwards. Before adding, it held [before = c - b].",
        "Before deleting, it held [before + a].",
        "It held {result} {files} at the start.",
        a=SOME,
        b=SOME,
        c=DOZENS,
        files=words("photos, songs, videos, apps, messages"),
    ),
    story(
        "trip-remaining",
        "{name} is driving {a} {miles} to visit {his} {relative}. "
        "{He} stops for <lunch|fuel|a rest> after {b} {miles}. How far does {he} still have to go?",
        "Subtract the distance driven from the whole trip: [a - b].",
        "{name} still has {result} {miles} to go.",
        a=range(210, 600),
        b=range(60, 200),
        miles=words("miles, kilometers"),
    ),
]
