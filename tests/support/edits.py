"""Apply a workaround's edits, as a user would."""


def edited(source, workaround):
    lines = source.split("\n")
    for edit in reversed(workaround["edits"]):
        lines[edit["start"] - 1 : edit["end"]] = edit["text"].split("\n") if edit["text"] else []
    return "\n".join(lines)
