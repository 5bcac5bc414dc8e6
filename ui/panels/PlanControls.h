#pragma once

#include "ui/document/Document.h"

#include <QWidget>

class QComboBox;
class QHBoxLayout;

namespace seamline {

/// The row of controls for the plan's settings. Each change is one undo step.
class PlanControls : public QWidget {
    Q_OBJECT

public:
    explicit PlanControls(Document& document);

private:
    using Read = std::function<std::string(const Evaluation&)>;
    using Write = std::function<Plan(Plan, const std::string&)>;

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
    QHBoxLayout* m_row;
};

} // namespace seamline
