"""Splits a delayed rule into what is read when it is triggered and what is read when it runs."""

from jaxworld.rules.language.tree import NamedTerms, Rule, Term


def keep_values(rule: Rule) -> Rule:
    """Whatever the effects ask about `self` or `other` moves to `kept`, and they read it from there."""
    kept: dict[Term, str] = {}

    def split(term: Term) -> Term:
        about_entities = term.is_entity or any(arg.is_entity for arg in term.args)
        if about_entities and any(part.op in ("self", "other") for part in term.walk()):
            name = kept.setdefault(term, str(len(kept)))
            return Term("kept", name=name, group=term.group) if term.is_entity else Term("local", name=name)
        return term._replace(args=tuple(map(split, term.args)))

    def split_all(terms: NamedTerms) -> NamedTerms:
        return tuple((name, split(term)) for name, term in terms)

    effects = tuple(
        effect._replace(
            target=effect.target and split(effect.target),
            values=split_all(effect.values),
            settings=split_all(effect.settings),
        )
        for effect in rule.effects
    )
    return rule._replace(effects=effects, kept=tuple((name, term) for term, name in kept.items()))
