#pragma once

#include "ui/document/Document.h"

class QWidget;

namespace seamline {

/// Asks for a CSV file, and makes it the plan's schedule in one undo step.
void loadSchedule(Document& document, QWidget* window);
/// Asks for a name, and writes the plan's order of passes there.
void saveSchedule(Document& document, QWidget* window);

} // namespace seamline
