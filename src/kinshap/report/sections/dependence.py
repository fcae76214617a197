"""How features depend on each other, and which model of that was used."""

from __future__ import annotations

from kinshap.report.page import Section
from kinshap.report.subject import Subject


def clusters_section(subject: Subject) -> Section:
    return subject.section("clusters", "Which features move together")


def choice_section(subject: Subject) -> Section:
    return subject.section("choice", "How unknown features were filled in")
