#pragma once

#include "ui/document/Document.h"

#include <QWidget>

class QComboBox;
class QDialog;

namespace seamline {

/// The row of controls for the plan's settings. Each change is one undo step.
class PlanControls : public QWidget {
    Q_OBJECT

public:
    explicit PlanControls(Document& document);

    /// Opens the dialog with those that have no room in the row.
    void showSettings();

private:
    using Read = std::function<std::string(const Evaluation&)>;
    using Write = std::function<Plan(Study&, Plan, const std::string&)>; ///< As a Document::Edit.

    /// A drop-down of `choices`, which also takes typed text if `width` is given.
    QComboBox* makeBox(const QString& name, const std::vector<std::string>& choices, int width,
                       const Read& read, const Write& write);
    template <typename Enum>
    QComboBox* makeChoice(const QString& name, Enum Plan::* field);
    void addToRow(QComboBox* box);
    void addDevices();
    void addSchedule();
    void addSizes();
    QList<QComboBox*> makeHardwareBoxes();
    void addMoreSettings();

    Document& m_document;
    QLayout* m_row;
    QDialog* m_settings = nullptr;
};

} // namespace seamline
