"""The labels that start as fields, logged or joined, and those that are derived from them; and all the weights."""

from collections.abc import Iterator, Mapping
from functools import partial

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.names import suggest
from recprep.schemas.steps import Task
from recprep.transforms.core.column import Column, Literals, derive, require
from recprep.transforms.expressions.build import build_expression
from recprep.transforms.expressions.entrywise import Calculate
from recprep.transforms.expressions.syntax import Expression
from recprep.transforms.plan.outside import Outside
from recprep.transforms.plan.scope import Scope
from recprep.transforms.rows.events import LabelValue
from recprep.transforms.rows.filter import literal
from recprep.transforms.rows.identity import PLACE
from recprep.transforms.rows.labels import Among, AtLeast, CheckLabel
from recprep.transforms.rows.rectify import rectified
from recprep.transforms.rows.weights import inherit_weights, source_weight


class Labels(Mapping[str, Column]):
    """Each task's finished label, made when it is first asked for. Those that are made of a feature are not here."""

    def __init__(self, config: Config, scope: Scope, outside: Outside) -> None:
        self._config, self._scope, self._outside = config, scope, outside
        self.read = {name: task for name, task in config.tasks.items() if task.is_read}
        self.derived = {name: task for name, task in config.tasks.items() if task.derive}
        self.expressions = {
            name: Expression.parse(f"tasks.{name}.expression", task.expression)
            for name, task in config.tasks.items()
            if task.expression
        }
        self._texts = {field.name for field in config.input.declared_fields() if field.dtype == "bytes"}
        self._finished: dict[str, Column] = {}
        for name, task in config.tasks.items():
            if (task.derive or task.expression or task.source not in (None, name)) and name in scope:
                raise ConfigError(f"tasks.{name}: there is already a field of this name; give the task another")
            if task.is_read and not task.expression and (source := task.source or name) not in scope:
                key = f"tasks.{name}.from" if task.source else "tasks"
                raise ConfigError(f"{key}: {source!r} is not a declared field.{suggest(source, scope)}")
            if task.derive and not self.read:
                raise ConfigError(f"tasks.{name}.derive: a derived label needs a logged label to start from")

    def __contains__(self, name: object) -> bool:
        return name in self.read or name in self.derived

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._config.tasks)

    def __len__(self) -> int:
        return len(self.read) + len(self.derived)

    def __getitem__(self, name: str) -> Column:
        if name not in self._finished:
            task = self._config.tasks[name]
            if task.derive:
                earlier = [*self.read, *list(self.derived)[: list(self.derived).index(name)]]
                label = self._outside.label_function(
                    name, "derive", task.derive, {each: self[each] for each in earlier}
                )
            else:
                label = self.rectified(name)
            if task.label_fn:
                label = self._outside.label_function(name, "label_fn", task.label_fn, {name: label})
            self._finished[name] = label
        return self._finished[name]

    def field(self, name: str) -> Column:
        """The field that a task reads, or its expression."""
        if not (expression := self.expressions.get(name)):
            return self._scope[self.read[name].source or name]
        column = build_expression(expression, name, partial(require, expression.key, columns=self._scope))
        if column.type.ragged or column.type.dtype == "bytes":
            raise ConfigError(f"{expression.key}: a label must be numbers of a fixed length, not {column.type}")
        return derive(Calculate("+", (None, 0), "int64"), column) if column.type.dtype == "bool" else column

    def outcomes(self, name: str) -> list[str]:
        """The fields that a task is made of, and that are known only after their row."""
        task = self.read[name]
        if not (expression := self.expressions.get(name)):
            return [task.source or name]
        for known in (each for each in task.known if each not in expression.names):
            raise ConfigError(f"tasks.{name}.known: the label is not made of {known!r}")
        if not (unknown := [each for each in expression.names if each not in task.known]):
            raise ConfigError(
                f"tasks.{name}.known: if all of the label's fields are known, there is nothing to predict"
            )
        return unknown

    def among(self, name: str) -> Column:
        """For a task with `in`: 1 where its field has one of the values."""
        key, task = f"tasks.{name}.in", self.read[name]
        column = require(key, task.source or name, self._scope, single=True)
        field = self._scope.named(task.source or name).field
        values = tuple(literal(key, text, field) for text in task.among or ())
        return derive(Among(values, Literals(task.among or ())), column.in_full, name=name)

    def logged(self, name: str) -> Column:
        """A label as the logs give it, before rectification and functions."""
        task = self.read[name]
        if task.among:
            return derive(CheckLabel(), self.among(name))
        is_text = (task.source or name) in self._texts
        if task.at_least is None:
            return derive(CheckLabel(is_text), self.field(name), name=name)
        return derive(AtLeast(task.at_least), derive(CheckLabel(is_text), self.field(name).in_full, name=name))

    def rectified(self, name: str) -> Column:
        config = self._config.preprocess.rectify_labels
        if config and name in config.label_to_engaged_timestamp_field:
            return rectified(config, name, {name: self.logged(name)}, self._scope)
        return self.logged(name)

    def is_its_field(self, name: str) -> bool:
        """Whether a task's label has just the values of the field of its name."""
        rectify, task = self._config.preprocess.rectify_labels, self._config.tasks[name]
        is_rectified = rectify and name in rectify.label_to_engaged_timestamp_field
        return not (is_rectified or task.among or task.label_fn or task.at_least is not None)

    def value(self, name: str, exact: bool) -> Column:
        """A label as later rows see it. A derived one is known once all the logged ones are."""
        fields = [self.field(each) for each in ([name] if name in self.read else self.read)]
        return derive(LabelValue(exact=exact), self[name], *fields, name=name)

    def weights(self) -> dict[str, Column]:
        """Each task's weight before downsampling."""
        given = self._config.sample_weight
        factor = require("sample_weight", given, self._scope, "float32", "int64", single=True) if given else None
        weights = {name: source_weight(name, task, self.logged(name), factor) for name, task in self.read.items()}
        heirs = inherit_weights(self.derived, self.read)
        for name, task in self._config.tasks.items():
            if task.derive:
                weights[name] = weights[heirs[name]] if name in heirs else source_weight(name, task, self[name], factor)
            elif task.feature:  # It states no rates, so any column with a value a row can stand in for its label.
                weights[name] = source_weight(name, Task(), PLACE[1], factor)
        return {name: weights[name] for name in self._config.tasks}
