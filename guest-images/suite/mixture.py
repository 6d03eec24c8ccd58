"""mixture.py ROUNDS: everyday work for an interpreter. Every round prints the same line."""
import sys


def numbers(count):
    state = 1
    for _ in range(count):
        state = (state * 1103515245 + 12345) % 2**31
        yield state >> 8


class Tree:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None

    def insert(self, key):
        side = "left" if key < self.key else "right"
        if child := getattr(self, side):
            child.insert(key)
        else:
            setattr(self, side, Tree(key))

    def depth(self):
        return 1 + max((child.depth() for child in (self.left, self.right) if child), default=0)


def tree_depth():
    tree = Tree(2**22)
    for key in numbers(500):
        tree.insert(key)
    return tree.depth()


def commonest_word():
    text = " ".join(f"w{number % 211:x}" for number in numbers(1500))
    counts = {}
    for word in text.upper().split():
        counts[word] = counts.get(word, 0) + 1
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[0]


def edit_distance(first, second):
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, 1):
        above, row = row, [i]
        for j, b in enumerate(second):
            row.append(min(above[j] + (a != b), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def queens(size, placed=()):
    if len(placed) == size:
        return 1
    return sum(
        queens(size, (column, *placed))
        for column in range(size)
        if all(abs(column - other) not in (0, row) for row, other in enumerate(placed, 1))
    )


for _ in range(int(sys.argv[1])):
    print(tree_depth(), commonest_word(), edit_distance(str(3**90), str(7**55)), queens(6))
