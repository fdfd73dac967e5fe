"""The MIG layout editor's form. The draft is posted with each edit, so only the server needs the MIG geometry."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django import forms
from django.http import QueryDict

from scheduling.models import LayoutStep, Node
from scheduling.snapshot.flavors import USUAL_REPLICAS
from scheduling.specs.fleet import DEFAULT_TIMEOUT_S, LayoutRequestSpec
from tenants.errors import Invalid
from tenants.formats.units import format_duration
from tenants.formats.wording import join_truncated
from tenants.forms.base import PostedForm
from tenants.forms.controls import LimitedTextField
from tenants.forms.edits import CHANGED, SEEN, changed_since, encode_digests
from tenants.forms.times import DurationControl
from tenants.hardware.accelerators import MAX_REPLICAS, Card, get_card
from tenants.hardware.mig_layouts import Layout, Mix, legal_mixes, normalise_mix

MIG, TIME = "mig", "time"


@dataclass(frozen=True)
class Draft:
    """A node's layout as it is being edited: one mix of MIG profiles for each card."""

    card: Card | None
    mixes: tuple[Mix, ...]

    @classmethod
    def read(cls, node: Node, texts: list[str]) -> "Draft":
        """Parses a draft from one text for each card, which lists its profiles with spaces between them."""
        layout, card = Layout.of(text.split() for text in texts), get_card(node.model)
        if layout.cards != node.cards:
            raise Invalid({"card": f"{node} has {node.cards} cards, and this layout is for {layout.cards}."})
        if problem := layout.why_illegal(card):
            raise Invalid({"card": problem})
        return cls(card, layout.mixes)

    def choices(self, index: int) -> Iterator[tuple[str, bool]]:
        """Yields each profile, and whether the card at this index has room for one more of it."""
        if self.card:
            for profile in self.card.profiles:
                yield profile.name, normalise_mix((*self.mixes[index], profile.name)) in legal_mixes(self.card)

    def edited(self, verb: str, index: int, profile: str) -> "Draft":
        """Returns the draft after adding, removing, clearing or copying on one card.

        An illegal edit changes nothing.
        """
        mix = list(self.mixes[index])
        if verb == "copy":
            return Draft(self.card, (self.mixes[index],) * len(self.mixes))
        if verb == "add" and (profile, True) in self.choices(index):
            mix.append(profile)
        elif verb == "remove" and profile in mix:
            mix.remove(profile)
        elif verb == "clear":
            mix.clear()
        return Draft(self.card, (*self.mixes[:index], normalise_mix(mix), *self.mixes[index + 1 :]))


class LayoutForm(PostedForm):
    node = forms.MultipleChoiceField(error_messages={"required": "Choose at least one node."})
    kind = forms.ChoiceField(choices=[(MIG, MIG), (TIME, TIME)])
    replicas = forms.IntegerField(
        label="Time slices of each card",
        min_value=2,
        max_value=MAX_REPLICAS,
        required=False,
        widget=forms.TextInput({"inputmode": "numeric"}),
    )
    preempt = forms.BooleanField(
        label="Preempt the jobs on each node, rather than wait for them to end",
        required=False,
        help_text="They get notice and their grace, keep their place in the queue and use no retry. "
        "Jobs in a tier that is never preempted are still waited for.",
    )
    timeout = DurationControl(
        label="Deadline",
        initial=format_duration(DEFAULT_TIMEOUT_S),
        help_text="For each node, from its label. Past it the change fails and stops.",
    )
    reason = LimitedTextField(max_length=200, required=False, help_text="For the audit log.")

    def __init__(self, data: QueryDict | None, nodes: list[Node], start: Layout | None, **suggested: Any) -> None:
        replicas = start.replicas if start else None
        initial = {"kind": TIME if replicas else MIG, "replicas": replicas or USUAL_REPLICAS}
        super().__init__(data, initial=initial | suggested)
        field: Any = self.fields["node"]
        field.choices = [(node.name, node.name) for node in nodes]
        self.seen = self.data.get(SEEN) or layout_digests(nodes)

    def clean_timeout(self) -> int:
        spec = LayoutRequestSpec(data={"timeout": self.cleaned_data["timeout"] or DEFAULT_TIMEOUT_S}, partial=True)
        if not spec.is_valid():
            raise forms.ValidationError(spec.errors["timeout"])
        return int(spec.validated_data["timeout"])

    def refuse_if_changed(self, nodes: Sequence[Node]) -> None:
        """Refuses, once, if any of these nodes has been given another layout since the form was opened."""
        changed = set(changed_since(self.seen, _layouts(nodes)))
        self.seen = urlencode(dict(parse_qsl(f"{self.seen}&{layout_digests(nodes)}")))
        if changed:
            done = LayoutStep.objects.filter(
                change__cluster=nodes[0].cluster_id, node__in=changed, state=LayoutStep.State.DONE
            )
            who = dict(done.order_by("pk").values_list("node", "change__requested_by"))
            newer = [
                f"{node} is now {node.layout or 'cut in an unknown way'}"
                + f", as {who.get(node.name)} asked" * (node.name in who)
                for node in nodes
                if node.name in changed
            ]
            raise Invalid(
                {"": f"{CHANGED} {join_truncated(newer)}. Start the change again to replace that with your layout."}
            )

    def layout(self, draft: Draft) -> Layout:
        if self.cleaned_data["kind"] == MIG:
            return Layout(draft.mixes)
        return Layout.time_sliced(len(draft.mixes), self.cleaned_data["replicas"] or 0)

    def sections(self) -> Iterator[tuple[str, list[forms.BoundField]]]:
        """Yields the rollout fields. The page draws the other fields itself."""
        yield "Rollout", [self[name] for name in ("preempt", "timeout", "reason")]


def layout_digests(nodes: Iterable[Node]) -> str:
    """Returns digests of the nodes' layouts, with which the form detects a change made since it was opened."""
    return encode_digests(_layouts(nodes))


def _layouts(nodes: Iterable[Node]) -> dict[str, object]:
    return {node.name: node.layout and node.layout.to_json() for node in nodes}
