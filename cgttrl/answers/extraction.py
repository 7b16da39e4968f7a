"""Find where a response gives its final answer."""

import re
from dataclasses import dataclass

from cgttrl.answers.echoes import is_echo
from cgttrl.answers.numerals import parse_number
from cgttrl.answers.questions import Question, read_question
from cgttrl.answers.sentences import is_bare, is_narration, is_phrase, is_word_list, read_sentence, read_statement
from cgttrl.answers.spelling import LONGEST_ANSWER, normalise, plain_characters, without_markup

_LOOK_BACK = 12  # announcements or boxes tried, from the end; keeps the time linear when a model loops

_ANNOUNCEMENT = re.compile(
    r"(?P<hashes>####)"
    r"|\b(?:answer|ans|correct (?:option|choice))\b[* ]{0,4}"
    r"(?:(?:(?:to|for) [^\n.:]{1,60}? )?(?:is|(?:would|will|should|must) be)\b"
    r"|[:=]|-(?= )|(?=\(?(?-i:[A-J])\W{0,2}$))"
    r"|^[#* ]{0,8}(?:final )?answer[* ]{0,4}$"
    r"|答案[是为為]?|答えは|정답은|\b(?:ответ|respuesta|resposta|réponse|antwort)(?: es\b| est\b| ist\b| é\b| ?:)",
    re.IGNORECASE | re.MULTILINE,
)
_NO_ANSWER = r"(?i)\W*(?:(?:in)?correct\W*$|right\W*$|wrong|helpful|not\b|as follows|unknown|unclear|the same|below)"
_BETWEEN_BOXES = r"(?:,|(?:[\w ,()]* )?and|,? ?or)(?: ?[a-z](?:_\w)? ?=)?"
_SENTENCE_END = r"(?<!\b(?:Rs|Mr|Dr|St)\.)(?<!\bMrs\.)(?<!\b[A-Z]\.)(?<=[.!?])(?<!\\!)\s+(?![a-z])"
_DISPLAY = r"(?s)\\\[.+?\\\]|\$\$.+?\$\$"


@dataclass(frozen=True)
class _Box:
    start: int
    end: int
    content: str


def extract_answer(response: str, *, question: str = "", thinking: bool = False) -> str | None:
    """The normalised final answer of a finished response, or None if it gives none.

    `question` shows the options, and which numbers are merely repeated. `thinking` says that the prompt opened a
    `<think>` block, so nothing counts until the response closes it.
    """
    _, closed, text = response.rpartition("</think>")
    if "<think>" in text or (thinking and not closed):
        return None
    text, asked = _tidy(text), read_question(question)
    stated = _stated_answer(text, asked)
    answer = _unstated_answer(text, asked) if stated is None else stated
    return answer if answer and not is_echo(answer, text, question) else None


def read_gold(gold: str, *, question: str = "") -> str | None:
    """Like `extract_answer`, except that a gold answer which announces nothing is taken whole."""
    text, asked = _tidy(gold), read_question(question)
    stated = _stated_answer(text, asked)
    return (asked.spell(text) if stated is None else stated) or None


def _tidy(text: str) -> str:
    text = re.sub(r"<<[^<>\n]{0,100}>>", "", plain_characters(text))  # GSM8K's calculator notes
    text = text.replace("<answer>", "\nAnswer: ").replace("</answer>", "\n").replace("\r", "")
    return re.sub(r"[ \t]+", " ", text).strip()


def _stated_answer(text: str, question: Question) -> str | None:
    """The last box or announced answer; empty for an empty box, None if there is neither."""
    boxes = _boxes(text)
    after_boxes = text[boxes[-1].end :] if boxes else text
    doubtful = None
    for announcement in reversed(list(_ANNOUNCEMENT.finditer(after_boxes))[-_LOOK_BACK:]):
        following = after_boxes[announcement.end() : announcement.end() + LONGEST_ANSWER]
        statement = _first_sentence(following)
        if re.match(_NO_ANSWER, statement) or (announcement["hashes"] and _is_heading(following)):
            continue
        answer = read_statement(statement, question)
        if not answer:
            continue
        # Small models also write "Answer:" above their working, and make remarks about an answer already given.
        opens_working = announcement.start() < 20 and announcement[0].endswith(":") and is_narration(statement)
        if (is_phrase(answer) or is_bare(answer)) and (answer in question.options or not opens_working):
            return answer
        doubtful = doubtful or answer
    if boxes:
        boxed = _last_boxed(text, boxes)
        is_working = is_narration(boxed) and boxed.endswith(".")  # small models box their whole response
        return (is_working and _unstated_answer(boxed, question)) or question.spell(boxed)
    return doubtful and (_unstated_answer(text, question) or doubtful)


def _unstated_answer(text: str, question: Question) -> str | None:
    """A response that is only an answer, or else the conclusion of its last sentences."""
    if len(text) <= LONGEST_ANSWER and "\n" not in text:
        whole = question.spell(text)
        if whole in question.options or (is_bare(text) and len(_sentences(text)) == 1) or is_word_list(text):
            return whole
    # Yes and no, and often a chosen option, come first and are explained afterwards.
    opening = re.match(r"\W{0,3}(?:((?i:yes|no|true|false))\W{0,2}(?:[,.!\n]|$)|([A-Z])[).])", text)
    sentences = _sentences(text[-3 * LONGEST_ANSWER :])
    if opening and opening[2] in question.options and not re.search(r"(?m)^\(?[A-Z][).]", text[3:]):
        return opening[2]
    if opening and opening[1] and (question.verdicts or not re.search(r"\d", text)):
        return question.spell(opening[1])
    for sentence in reversed(sentences[-3:]):
        if not sentence.endswith(("?", ":")) and (answer := read_sentence(sentence[-LONGEST_ANSWER:], question)):
            return answer
    is_whole_answer = len(sentences) == 1 and len(text) <= LONGEST_ANSWER and is_phrase(text)
    return question.spell(text) if is_whole_answer else None


def _boxes(text: str) -> list[_Box]:
    boxes, depth, opening = [], 0, None
    for token in re.finditer(r"(?P<box>\\(?:boxed|fbox) ?\{)|\\boxed (?P<unbraced>-?[\w.]+)|\\[{}]|[{}]", text):
        if token["box"]:
            depth, opening = 1, token
        elif token["unbraced"]:
            boxes.append(_Box(token.start(), token.end(), token["unbraced"]))
        elif opening:
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0:
                boxes.append(_Box(opening.start(), token.end(), text[opening.end() : token.start()]))
                opening = None
    return boxes


def _last_boxed(text: str, boxes: list[_Box]) -> str:
    """The last box, along with those joined to it by a comma or "and"."""
    run = [boxes[-1]]
    for box in reversed(boxes[-_LOOK_BACK:-1]):
        gap = text[box.end : run[0].start]
        if len(gap) > 60 or not re.fullmatch(_BETWEEN_BOXES, without_markup(gap)):
            break
        run.insert(0, box)
    content = ", ".join(dict.fromkeys(box.content.strip() for box in run))
    if len(content) > LONGEST_ANSWER:
        return ""
    if re.fullmatch(r"[-+*/×÷\d., ()]+=[-\d., ]+", content):
        content = content.partition("=")[2]
    return content + "%" if re.match(r"\$? ?(?:\\?%|percent|pct)", text[run[-1].end :]) else content


def _is_heading(following: str) -> bool:
    """Markdown's #### has more text under it, or numbers a step."""
    line, _, rest = following.strip().partition("\n")
    is_number = parse_number(normalise(line).removesuffix("%")) is not None and not re.match(r"\d+\. ", line)
    return not is_number and bool(rest or re.match(r"(?i)step\b", line))


def _first_sentence(text: str) -> str:
    return next(iter(_sentences(re.sub(r"^(?:[\s:,]|\*\*|[-*] (?=\D))+", "", text))), "")


def _sentences(text: str) -> list[str]:
    text = re.sub(_DISPLAY, lambda display: " ".join(display[0].split()), text)
    text = re.sub(r"(?m)^ ?\d\d?[.)] (?=\**[A-Z])", "", text)  # the numbers of list items
    pieces = (piece.strip() for line in text.split("\n") for piece in re.split(_SENTENCE_END, line))
    return [piece for piece in pieces if re.search(r"\w", piece)]
