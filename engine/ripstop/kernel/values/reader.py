"""Makes a value from its tree, and from its draft: what the declared type makes of the plain JSON.

The tree says what the value is. The draft gives what is never stored, such as private attributes that a validator
sets, and it follows a deploy that changes a field's type or renames a class. So when a value is stored, the parts
in which its draft is wrong are marked `own`, and there the draft has no say.
"""

from collections.abc import Iterable
from enum import Enum
from itertools import chain, repeat
from typing import Any

from ripstop.errors import InvalidValue
from ripstop.kernel.values import objects
from ripstop.kernel.values.classes import Classes, short
from ripstop.kernel.values.declared import Declared
from ripstop.kernel.values.scalars import SCALARS, SPELLED
from ripstop.kernel.values.trees import COLLECTIONS, MAPPINGS, PRIMITIVES, TAG, Tree, identical, tag_of

NO_DRAFT: Any = object()
_ORDERED = (*MAPPINGS, "list", "tuple", "deque")


def own(tree: Tree) -> Tree:
    return {TAG: "own", "v": tree}


def marked(tree: Tree, draft: Tree) -> Tree:
    """`tree` as it is stored: marked where its draft differs, and without the private text that does not."""
    tag = tag_of(tree)
    if type(tree) is not type(draft) or tag != tag_of(draft):
        return own(tree)
    if type(tree) is list:
        return list(map(marked, tree, draft)) if len(tree) == len(draft) else own(tree)
    if type(tree) is dict and tag is None:
        return _marked_members(tree, draft) if tree.keys() == draft.keys() else own(tree)
    if tag == "object" and tree["class"] == draft["class"] and tree["v"].keys() == draft["v"].keys():
        node = {name: part for name, part in tree.items() if name != "private"}
        drafted = draft.get("private", {})
        private = {
            name: item
            for name, item in tree.get("private", {}).items()
            if name not in drafted or not identical(item, drafted[name]) or not _may_be_secret(item)
        }
        return node | {"v": _marked_members(tree["v"], draft["v"])} | ({"private": private} if private else {})
    if tag in _ORDERED and tree | {"v": len(tree["v"])} == draft | {"v": len(draft["v"])}:
        if tag in MAPPINGS:
            return tree | {"v": list(map(marked, tree["v"], draft["v"]))}
        return tree | {"v": marked(tree["v"], draft["v"])}
    return tree if identical(tree, draft) else own(tree)


def _may_be_secret(tree: Tree) -> bool:
    """Whether the tree is text, or anything that can contain text."""
    return isinstance(tree, str | list | dict) and (tag_of(tree) not in SCALARS or tag_of(tree) in ("bytes", "utf8"))


def _marked_members(members: dict[str, Tree], drafts: dict[str, Tree]) -> dict[str, Tree]:
    return {name: marked(item, drafts[name]) for name, item in members.items()}


class Reader:
    """A value that was not `checked` against this type may be of another program's classes.

    With `as_validated`, a validator that a deploy has added may change the value, for the caller to notice.
    """

    def __init__(self, declared: Declared, *, checked: bool = True, as_validated: bool = False) -> None:
        self._declared, self._as_validated = declared, as_validated
        self._classes = Classes(declared, may_have_moved=checked)

    def read(self, tree: Tree, draft: Any, trusted: bool = True) -> Any:
        """The draft is `trusted` if it was right at this place when the value was stored."""
        trusted = trusted and draft is not NO_DRAFT
        tag = tag_of(tree)
        if tag == "own":
            return self.read(tree["v"], draft, False)
        if tag == "object":
            return self._object(tree, draft, trusted)
        if tag in COLLECTIONS or (tag is None and isinstance(tree, list | dict)):
            return self._collection(tree, draft, trusted)
        if tag == "opaque":
            if trusted or (draft is not NO_DRAFT and short(tree["class"]) == short(f":{type(draft).__qualname__}")):
                return draft
            raise InvalidValue(f"a {short(tree['class'])} cannot be made again from JSON. Use a model for it")
        try:
            value = tree if tag is None else self._leaf(tree, tag)
        except InvalidValue:
            if trusted:  # its class was renamed
                return draft
            raise
        return draft if trusted and (self._as_validated or type(draft) is not type(value)) else value

    def _leaf(self, node: Tree, tag: str) -> Any:
        if tag == "enum":
            return self._call(self._class(node, Enum), self.read(node["v"], NO_DRAFT))
        if tag == "spelled":
            return self._call(self._class(node, SPELLED), node["v"])
        value = self.read(node["v"], NO_DRAFT) if tag in PRIMITIVES else SCALARS[tag].read(node["v"])
        if "class" not in node:
            return value
        base = type(value)
        arguments = value.__reduce_ex__(4)[1] if tag in ("datetime", "date", "time", "timedelta") else (value,)
        return base.__new__(self._class(node, base), *arguments)

    def _collection(self, tree: Tree, draft: Any, trusted: bool) -> Any:
        node = tree if tag_of(tree) else {TAG: type(tree).__name__, "v": tree}
        tag, content = node[TAG], node["v"]
        base: Any = COLLECTIONS[tag]
        fits = isinstance(draft, base) and (type(content) is dict or len(draft) == len(content))
        if trusted and (not fits or ("class" in node) == (type(draft) is base)):
            return draft
        items: Any
        if type(content) is dict:
            drafts = draft if fits else {}
            kept = (name for name in content if name in drafts or not trusted)
            items = {name: self.read(content[name], drafts.get(name, NO_DRAFT), trusted) for name in kept}
            return items | {name: item for name, item in drafts.items() if name not in items} if trusted else items
        if tag in MAPPINGS:
            pairs = zip(content, _or_none(map(list, draft.items()) if fits else ()), strict=False)
            items = dict(self.read(pair, drafted, trusted) for pair, drafted in pairs)
        elif tag in _ORDERED:
            items = [self.read(*pair, trusted) for pair in zip(content, _or_none(draft if fits else ()), strict=False)]
        elif trusted:
            return draft
        else:
            items = [self.read(item, NO_DRAFT) for item in content]
        return self._fill(node, type(draft) if trusted else self._class(node, base), items, draft)

    def _fill(self, node: Tree, cls: Any, items: Any, draft: Any) -> Any:
        tag = node[TAG]
        base: Any = COLLECTIONS[tag]
        if tag in ("tuple", "frozenset"):
            return base.__new__(cls, items)
        value = base.__new__(cls)
        if tag == "defaultdict":
            drafted = getattr(draft, "default_factory", None)  # a function is not stored
            base.__init__(
                value, self._class({"class": node["factory"]}, object) if "factory" in node else drafted, items
            )
        else:
            base.__init__(value, items, *([node["maxlen"]] if tag == "deque" else []))
        return value

    def _object(self, node: Tree, draft: Any, trusted: bool) -> Any:
        drafted = type(draft)
        cls = self._classes.find(node["class"])
        if trusted and cls is not drafted and not (cls and self._declared.knows(cls)):  # the type has changed
            if drafted in self._declared.twins:
                raise InvalidValue(f"it is a {short(node['class'])}, and the type has no such class any more")
            if not objects.is_object(drafted):
                return draft
            cls = drafted
        if cls is None or not objects.is_object(cls):
            raise self._missing(node)
        drafts = objects.take_apart(draft) if objects.is_object(drafted) else objects.Parts({}, [], {}, [])
        trusted = trusted and cls is drafted
        fields = {name: self.read(item, drafts.fields.get(name, NO_DRAFT), trusted) for name, item in node["v"].items()}
        private = {
            name: self.read(item, drafts.private.get(name, NO_DRAFT), False)
            for name, item in node.get("private", {}).items()
        }
        absent = node.get("absent", [])
        known = {*fields, *absent}
        gained = {name: item for name, item in drafts.fields.items() if trusted and name not in known}
        unset = [*node.get("unset", ()), *(gained.keys() & drafts.unset)]
        remade = drafts.private if cls is drafted else {}
        return objects.put_together(cls, objects.Parts(fields | gained, unset, remade | private, absent))

    def _class(self, node: Tree, base: Any) -> Any:
        if "class" not in node:
            return base
        if (cls := self._classes.find(node["class"])) is None or not issubclass(cls, base):
            raise self._missing(node)
        return cls

    @staticmethod
    def _call(cls: Any, content: Any) -> Any:
        try:
            return cls(content)
        except (TypeError, ValueError, NotImplementedError):
            raise InvalidValue(f"{content!r:.80} is not a {cls.__name__}") from None

    @staticmethod
    def _missing(node: Tree) -> InvalidValue:
        module = node["class"].partition(":")[0]
        return InvalidValue(f"it is a {short(node['class'])} of {module}, which this process has not imported")


def _or_none(drafts: Iterable[Any]) -> Iterable[Any]:
    return chain(drafts, repeat(NO_DRAFT))
