"""The amounts, people and objects that every template may use."""

from collections.abc import Iterable, Sequence

Row = dict[str, str | int]


def words(text: str) -> list[str]:
    return text.split(", ")


def table(header: str, rows: str) -> list[Row]:
    """Words that must agree with each other: `table("box/boxes", "crate/crates, tray/trays")`."""
    return [
        {
            key: int(cell) if cell.isdigit() else cell
            for key, cell in zip(header.split("/"), row.split("/"), strict=True)
        }
        for row in words(rows)
    ]


def listed(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}"


def with_article(noun: str) -> str:
    """Right for the nouns used here, none of which is like "hour" or "unicorn"."""
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"


FEW = range(2, 10)
SOME = range(3, 20)
DOZENS = range(20, 90)
HUNDREDS = range(120, 900)

WOMEN = words(
    "Amara, Bella, Chloe, Dina, Elena, Fatima, Grace, Hana, Ines, Julia, Keiko, Lucy, Maya, Nora, Priya, Rosa"
)
MEN = words("Aaron, Ben, Carlos, David, Emeka, Felix, George, Hassan, Ivan, Jack, Kenji, Liam, Mateo, Noah, Omar, Ravi")
# The lists have no name in common, so that two people in one story never share a name.
FRIENDS = words("Alice, Bruno, Clara, Diego, Emma, Farid, Gina, Henry, Isla, Jamal, Kate, Leo, Mei, Nina, Oscar, Tariq")
OTHERS = words("Paul, Quinn, Ruth, Sam, Tessa, Uma, Victor, Wendy, Xavier, Yara, Zoe, Anton, Sofia, Theo, Vera, Yusuf")
PEOPLE = [
    *table("name/he/him/his", ", ".join(f"{name}/she/her/her" for name in WOMEN)),
    *table("name/he/him/his", ", ".join(f"{name}/he/him/his" for name in MEN)),
]
CONTAINERS = table("box/boxes", "box/boxes, bag/bags, basket/baskets, tin/tins, carton/cartons, tub/tubs, pack/packs")

VOCABULARY: dict[str, Sequence[str | Row]] = {
    **dict.fromkeys(PEOPLE[0], PEOPLE),
    **dict.fromkeys(CONTAINERS[0], CONTAINERS),
    "friend": FRIENDS,
    "other": OTHERS,
    "things": words("marbles, stickers, stamps, shells, postcards, beads, buttons, badges, coins, toy cars, magnets"),
    "supplies": words("pencils, crayons, erasers, notebooks, markers, rulers, folders, paintbrushes, envelopes, pens"),
    "treats": words("cookies, muffins, cupcakes, brownies, pretzels, scones, rolls, tarts, bagels, doughnuts"),
    "fruits": words("apples, pears, peaches, plums, oranges, lemons, mangoes, apricots, figs, limes"),
    "flowers": words("roses, tulips, daisies, lilies, sunflowers, daffodils, poppies, orchids"),
    "animals": words("sheep, goats, cows, hens, ducks, horses, pigs, geese, rabbits"),
    "birds": words("sparrows, pigeons, crows, starlings, finches, robins, swallows, parrots"),
    "people": words("students, children, campers, scouts, players, dancers, volunteers, singers"),
    "relative": words("aunt, uncle, grandmother, grandfather, mother, father"),
    "item": words("backpack, jacket, lamp, skateboard, board game, helmet, sweater, watch, radio, football"),
    "small_item": words("notebook, sandwich, magazine, mug, comic, candle, poster, puzzle, key ring, smoothie"),
    "venue": words("museum, zoo, aquarium, gallery, castle, water park, planetarium, fair"),
    "event": words("concert, play, puppet show, film, match, magic show, talent show"),
    "vehicle": words("car, bus, train, truck, van, motorcycle"),
    "day": words("Monday, Tuesday, Wednesday, Thursday"),
    "weekend_day": words("Saturday, Sunday"),
}
